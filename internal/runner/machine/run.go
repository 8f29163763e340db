//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// killGrace is how long a guest may take to end a job before it is given up.
const killGrace = 30 * time.Second

// deadlineSlack is how long after a timeout the guest has surely killed the job.
const deadlineSlack = 250 * time.Millisecond

const killSignal = int(syscall.SIGKILL)

var (
	errUnresponsive    = errors.New("the guest did not end the job in time")
	errHostOutOfMemory = errors.New("the machine ran out of memory while the job was within its limit")
)

// Run starts the staged job, once, and returns when all its processes are gone
// and all its output is written. Ending ctx kills the job. An error means that
// the job may have started and its outcome is unknown.
func (s *Sandbox) Run(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	if s.plain != nil {
		return s.runPlain(ctx, streams)
	}
	job := s.staged
	if job == nil {
		return runner.Outcome{}, errors.New("no job is staged")
	}
	s.staged = nil
	gate, err := newGate()
	if err != nil {
		return runner.Outcome{}, err
	}
	defer gate.close()
	outcome, err := s.run(ctx, job, streams, gate)
	if err != nil {
		s.broken = fmt.Errorf("%w%s", err, s.guestLog())
	}
	return outcome, cmp.Or(s.broken, gate.refusal)
}

func (s *Sandbox) run(ctx context.Context, job *stagedJob, streams runner.Streams, gate *gate) (runner.Outcome, error) {
	pipes, err := openPipes(gate.guard(streams), s.runner.dir)
	if err != nil {
		return runner.Outcome{}, err
	}
	waiting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		refused := gate.decide(streams.Permit)
		overdue := time.AfterFunc(job.run.Timeout+killGrace, func() { giveUp(errUnresponsive) })
		defer overdue.Stop()
		if refused != nil || s.awaitKillCause(ctx, waiting.Done(), job.limits) {
			overdue.Reset(killGrace)
			s.unthrottle(job.limits)
			s.kill(waiting, job.run.ID)
		}
	})

	reply, err := s.link.call(waiting, wire.Request{Run: &job.run}, slices.Concat(pipes.remote(), s.limits.descriptors(), []int{gate.fd})...)
	giveUp(nil)
	watcher.Wait()
	if err := errors.Join(err, pipes.close()); err != nil || gate.refusal != nil {
		return runner.Outcome{}, err
	}
	if reply.Exit == nil {
		return runner.Outcome{}, errors.New("the guest did not say how the job ended")
	}
	if job.run.Warm && !reply.Exit.Warm && !reply.Exit.Killed {
		s.warmth.staged, s.warmth.warmed = false, nil
	}
	return s.judge(reply.Exit, job.limits)
}

// awaitKillCause reports whether ctx ended, or the job used its CPU time, before
// done. The timeout is the guest's, which alone knows when the process began.
func (s *Sandbox) awaitKillCause(ctx context.Context, done <-chan struct{}, limits api.Limits) bool {
	if stopped := awaitStop(ctx, done, limits, deadlineSlack, s.limits.cpuTime); stopped != api.StatusTimedOut {
		return stopped != ""
	}
	s.unthrottle(limits)
	if used, _ := s.limits.cpuTime(); limits.CPUTimeS != 0 && used >= api.Seconds(limits.CPUTimeS) {
		return true
	}
	limits.TimeoutS = 0
	return awaitStop(ctx, done, limits, 0, s.limits.cpuTime) != ""
}

// awaitStop returns the status of a job that must be stopped before done, because
// ctx has ended, it has used its CPU time, or its timeout is slack past. Else it returns "".
func awaitStop(ctx context.Context, done <-chan struct{}, limits api.Limits, slack time.Duration, cpuTime func() (time.Duration, error)) api.Status {
	var late, check <-chan time.Time
	if limits.TimeoutS != 0 {
		late = time.After(api.Seconds(limits.TimeoutS) + slack)
	}
	budget := api.Seconds(limits.CPUTimeS)
	for left := budget; budget == 0 || left > 0; {
		if budget != 0 {
			// The job cannot use what is left much sooner than this.
			check = time.After(max(time.Duration(float64(left)/(limits.CPUs+1)), 2*time.Millisecond))
		}
		select {
		case <-done:
			return ""
		case <-ctx.Done():
			return api.StatusCanceled
		case <-late:
			return api.StatusTimedOut
		case <-check:
		}
		if used, err := cpuTime(); err == nil {
			left = budget - used
		}
	}
	return api.StatusTimedOut
}

// unthrottle lifts the CPU limit of a job that is being killed. Most kernels
// apply it to dying processes too, so a large job could outlast killGrace.
func (s *Sandbox) unthrottle(limits api.Limits) {
	limits.CPUs = max(limits.CPUs, float64(runtime.NumCPU()))
	_ = s.limits.apply(limits) // without it the job only takes longer to end
}

// kill asks until ctx ends, because one request can overtake the start.
func (s *Sandbox) kill(ctx context.Context, id string) {
	side := link{path: s.link.path}
	defer side.close()
	for ctx.Err() == nil {
		_, _ = side.call(ctx, wire.Request{Kill: &wire.Kill{ID: id}}) // the run's own call sees a dead guest
		select {
		case <-ctx.Done():
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// judge takes usage from the cgroup, and bounds what it must take from the guest.
func (s *Sandbox) judge(exit *wire.Exit, limits api.Limits) (runner.Outcome, error) {
	cpu, cpuErr := s.limits.cpuTime()
	memory, memoryErr := s.limits.memory()
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return runner.Outcome{}, err
	}
	if memory.killed && !memory.atLimit {
		return runner.Outcome{}, errHostOutOfMemory
	}
	outcome := verdict(exit, limits, cpu)
	if memory.peak != 0 {
		outcome.PeakMemory = memory.peak
	}
	if memory.killed {
		outcome.Status = api.StatusOutOfMemory
	}
	return outcome, unlessStarved(outcome, s.runner.dir)
}

func verdict(exit *wire.Exit, limits api.Limits, cpu time.Duration) runner.Outcome {
	outcome := runner.Outcome{
		ExitCode: exit.Code & 0xff, Signal: exit.Signal & 0x7f, Warm: exit.Warm,
		Wall: max(exit.Wall, 0), CPU: cpu, PeakMemory: min(max(exit.MaxRSS, 0), limits.MemoryMB<<20),
	}
	if limits.TimeoutS != 0 {
		outcome.Wall = min(outcome.Wall, api.Seconds(limits.TimeoutS)+killGrace)
	}
	if outcome.Signal != 0 {
		outcome.ExitCode = 128 + outcome.Signal
	}
	switch {
	case exit.TimedOut, limits.CPUTimeS != 0 && cpu >= api.Seconds(limits.CPUTimeS):
		outcome.Status = api.StatusTimedOut
	case exit.Killed:
		outcome.Status = api.StatusCanceled
	case outcome.ExitCode == 0:
		outcome.Status = api.StatusSucceeded
	default:
		outcome.Status = api.StatusFailed
	}
	return outcome
}
