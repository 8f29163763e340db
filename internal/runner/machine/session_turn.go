//go:build linux

package machine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// Turn is a job that is staged in a session. It needs a Close.
type Turn struct {
	session *Session
	job     *runner.Job
	stage   *wire.Stage
	// program is the name that the job's program got, and written its whole path.
	program, written string
	// moving says that it has its part of the session's motion.
	moving      bool
	memoryKills int64
}

// Stage writes a job's files into the session. Of its limits, only times count,
// and a timeout of 0 is none. An *api.Error means that the job cannot start.
func (s *Session) Stage(ctx context.Context, job *runner.Job) (runner.SessionJob, error) {
	job, err := s.localize(job)
	if err != nil {
		return nil, err
	}
	image := &runner.Image{Config: s.file.Config}
	spec, contents := stageRequest(job, image)
	spec.OwnWorkdir = false
	if job.Python != nil && spec.User != s.file.User {
		return nil, api.Invalid("user", "is not the user of the session's Python interpreter").Suggest("Leave user out, or run python3 with argv or shell.")
	}
	t := &Turn{session: s, job: job, stage: spec}
	if err := t.move(ctx); err != nil {
		return nil, err
	}
	l, done := s.link()
	defer done()
	reply, err := l.stage(ctx, spec, contents)
	if connectionBroke(err) && ctx.Err() == nil {
		reply, err = l.stage(ctx, spec, contents)
	}
	if err != nil {
		t.rest()
		return nil, err
	}
	t.program, t.written = programName(job, reply.Program), reply.Program
	return t, nil
}

func (t *Turn) move(ctx context.Context) (err error) {
	if !t.moving {
		err = t.session.motion.Acquire(ctx, 1)
		t.moving = err == nil
	}
	return err
}

func (t *Turn) rest() {
	if t.moving {
		t.moving = false
		t.session.motion.Release(1)
	}
}

// Restage sets up another step of the job. Only its command, variables and limits count.
func (t *Turn) Restage(ctx context.Context, job *runner.Job) (err error) {
	if t.job, err = t.session.localize(job); err != nil {
		return err
	}
	return t.move(ctx)
}

// Files returns the session's files.
func (t *Turn) Files() runner.Files { return t.session.Files() }

// Close removes the job's program, unless that has changed, so that the next can have its name.
func (t *Turn) Close() {
	defer t.rest()
	if t.written != "" {
		ctx, cancel := context.WithTimeout(context.Background(), killGrace)
		defer cancel()
		_, _ = t.session.call(ctx, wire.SessionCall{Remove: t.written}) // else the next gets a similar name
	}
}

// Run starts the job, once, and returns when its first process has ended. Other
// processes live on, unless ctx or a limit ended the job. An error means that the
// job may have started and its outcome is unknown.
func (t *Turn) Run(ctx context.Context, streams runner.Streams) (outcome runner.Outcome, err error) {
	s := t.session
	started := func(run string) {
		if t.job.Background {
			t.rest()
		}
		if streams.Started != nil {
			streams.Started(&Process{session: s, run: run})
		}
	}
	if !t.job.Background {
		_ = s.groups.setBusy(true) // without it the job is only slower
		defer func() { _ = s.groups.setBusy(false) }()
	}
	blame, err := s.newBlame()
	if err != nil {
		return outcome, err
	}
	defer blame.close()
	pipes, err := openPipes(streams, s.runner.dir)
	if err != nil {
		return outcome, err
	}
	stopWatching := s.watchMemory()
	if t.job.Python != nil {
		outcome, err = t.evaluate(ctx, pipes, started)
	} else {
		outcome, err = t.execute(ctx, pipes, started)
	}
	stopWatching()
	if err == nil && guestMode(s.file.Runtime) == wire.ModeGVisor {
		err = s.flush()
	}
	if err != nil {
		if verdict, blamed := blame.crushed(); blamed {
			return verdict, pipes.close()
		}
	}
	if err = errors.Join(err, pipes.handOver(s.drain)); err != nil {
		return runner.Outcome{}, err
	}
	if outcome, err = blame.settle(outcome, t.memoryKills); err != nil {
		return runner.Outcome{}, err
	}
	return outcome, unlessStarved(outcome, s.runner.dir)
}

// flush waits until the guest has passed on what the job has printed.
func (s *Session) flush() error {
	ctx, cancel := context.WithTimeout(context.Background(), killGrace)
	defer cancel()
	_, err := s.call(ctx, wire.SessionCall{Flush: true})
	return err
}

// drain has the guest discard what a job's surviving processes print.
func (s *Session) drain(fds []int) {
	ctx, cancel := context.WithTimeout(context.Background(), killGrace)
	defer cancel()
	_, _ = s.call(ctx, wire.SessionCall{Drain: true}, fds...) // if it fails, so has the session
}

func (t *Turn) start(argv, env []string, timeout time.Duration) *wire.Start {
	start := &wire.Start{User: t.stage.User, Cwd: t.stage.Cwd, PIDs: t.session.file.PIDs, Process: wire.Run{
		Argv: argv, Fallback: t.job.Fallback, Env: env, Timeout: timeout,
		StackBytes: stackBytes(t.job), Unified: t.session.cgroups.unified, Nested: !t.session.cgroups.unified,
	}}
	if size := t.job.Terminal; size != nil {
		start.Terminal = window(*size)
	}
	return start
}

// launch starts a run in a cgroup of its own.
func (s *Session) launch(ctx context.Context, run string, start *wire.Start, pipes *pipes) error {
	cgroup, err := s.groups.open(run)
	defer wire.CloseAll(cgroup...)
	if err == nil {
		_, err = s.call(ctx, wire.SessionCall{Run: run, Start: start, Merged: pipes.merged()}, append(pipes.remote(), cgroup...)...)
	}
	return err
}

func (s *Session) await(ctx context.Context, run string) (*wire.Exit, error) {
	reply, err := s.call(ctx, wire.SessionCall{Run: run, Wait: true})
	if err == nil && reply.Exit == nil {
		err = errors.New("the guest did not say how the job ended")
	}
	return reply.Exit, err
}

func (t *Turn) execute(ctx context.Context, pipes *pipes, started func(run string)) (runner.Outcome, error) {
	s, run, limits := t.session, api.NewID(), t.job.Limits
	unmark, err := s.mark(run)
	if err != nil {
		return runner.Outcome{}, err
	}
	defer s.retire(run)
	defer unmark()

	waiting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	var stopped api.Status
	var watcher sync.WaitGroup
	launching, launched := context.WithCancel(waiting)
	watcher.Go(func() {
		used := func() (time.Duration, error) { return s.groups.cpuTime(run) }
		// The timeout is the guest's. This one is for a process that is stuck, or frozen.
		if stopped = awaitStop(ctx, waiting.Done(), limits, killGrace, used); stopped == "" {
			return
		}
		defer time.AfterFunc(killGrace, func() { giveUp(errUnresponsive) }).Stop()
		if s.passing { // whose kill ends the cell, in which nothing could then start
			<-launching.Done()
		}
		// The first process goes first, or it could outlive a child and exit in its own way.
		asking, cancel := context.WithTimeout(waiting, time.Second)
		defer cancel()
		_, _ = s.once(asking, wire.SessionCall{Run: run, Signal: killSignal})
		for waiting.Err() == nil { // because a kill can overtake the start
			_ = s.groups.kill(waiting, run, false)
			time.Sleep(2 * time.Millisecond)
		}
	})
	var exit *wire.Exit
	env := environment(t.job, &runner.Image{Config: s.file.Config})
	err = s.launch(waiting, run, t.start(t.job.Command(t.program), env, api.Seconds(limits.TimeoutS)), pipes)
	if launched(); err == nil {
		started(run)
		exit, err = s.await(waiting, run)
	}
	giveUp(nil)
	watcher.Wait()
	if err != nil || stopped != "" || exit.TimedOut {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killGrace)
		defer cancel()
		err = errors.Join(err, s.groups.kill(killing, run, false))
	}
	cpu, cpuErr := s.groups.cpuTime(run)
	if err := errors.Join(err, cpuErr); err != nil {
		return runner.Outcome{}, err
	}
	killed := exit.Signal == killSignal
	exit.TimedOut, exit.Killed = exit.TimedOut || killed && stopped == api.StatusTimedOut, killed && stopped == api.StatusCanceled
	outcome := verdict(exit, limits, cpu)
	t.memoryKills = s.groups.memoryKills(run)
	return outcome, nil
}
