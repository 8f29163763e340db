//go:build linux

package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// killGrace is how long a guest may take to end a job before it is given up.
const killGrace = 30 * time.Second

// deadlineSlack is how long after a timeout the guest has surely killed the job.
const deadlineSlack = 250 * time.Millisecond

var errUnresponsive = errors.New("the guest did not end the job in time")

// Streams are a job's standard streams.
type Streams struct {
	// Stdin may be nil.
	Stdin io.Reader
	// Writes to these must neither block nor fail. A nil Stderr merges into Stdout.
	Stdout, Stderr io.Writer
}

// Outcome is how a job ended.
type Outcome struct {
	// Status is a verdict, or canceled if the context ended the job.
	Status api.Status
	// ExitCode is 128+Signal after a signal.
	ExitCode, Signal int
	Wall, CPU        time.Duration
	PeakMemory       int64
}

// Run starts the staged job, once, and returns when all its processes are gone
// and all its output is written. Ending ctx kills the job. An error means that
// the job may have started and its outcome is unknown.
func (s *Sandbox) Run(ctx context.Context, streams Streams) (Outcome, error) {
	job := s.staged
	if job == nil {
		return Outcome{}, errors.New("no job is staged")
	}
	s.staged = nil
	outcome, err := s.run(ctx, job, streams)
	if err != nil {
		s.broken = fmt.Errorf("%w%s", err, s.guestLog())
	}
	return outcome, s.broken
}

func (s *Sandbox) run(ctx context.Context, job *stagedJob, streams Streams) (Outcome, error) {
	pipes, err := openPipes(streams)
	if err != nil {
		return Outcome{}, err
	}
	waiting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	overdue := time.AfterFunc(job.run.Timeout+killGrace, func() { giveUp(errUnresponsive) })
	defer overdue.Stop()
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if s.awaitKillCause(ctx, waiting.Done(), job.limits) {
			overdue.Reset(killGrace)
			s.unthrottle(job.limits)
			s.kill(waiting, job.run.ID)
		}
	})

	reply, err := s.link.call(waiting, wire.Request{Run: &job.run}, append(pipes.remote(), s.limits.descriptors()...)...)
	giveUp(nil)
	watcher.Wait()
	if err := errors.Join(err, pipes.close()); err != nil {
		return Outcome{}, err
	}
	if reply.Exit == nil {
		return Outcome{}, errors.New("the guest did not say how the job ended")
	}
	return s.judge(reply.Exit, job.limits)
}

// awaitKillCause reports whether ctx ended, or the job used its CPU time, before done.
func (s *Sandbox) awaitKillCause(ctx context.Context, done <-chan struct{}, limits api.Limits) bool {
	late := time.After(api.Seconds(limits.TimeoutS) + deadlineSlack)
	budget := api.Seconds(limits.CPUTimeS)
	for left := budget; budget == 0 || left > 0; {
		var check <-chan time.Time
		if budget != 0 {
			// The job cannot use what is left much sooner than this.
			check = time.After(max(time.Duration(float64(left)/(limits.CPUs+1)), 2*time.Millisecond))
		}
		select {
		case <-done:
			return false
		case <-ctx.Done():
			return true
		case <-late:
			s.unthrottle(limits)
		case <-check:
		}
		if used, err := s.limits.cpuTime(); err == nil {
			left = budget - used
		}
	}
	return true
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
	for {
		_, _ = side.call(ctx, wire.Request{Kill: &wire.Kill{ID: id}}) // the run's own call sees a dead guest
		select {
		case <-ctx.Done():
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// judge takes usage from the cgroup, and bounds what it must take from the guest.
func (s *Sandbox) judge(exit *wire.Exit, limits api.Limits) (Outcome, error) {
	cpu, cpuErr := s.limits.cpuTime()
	memory, memoryErr := s.limits.memory()
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return Outcome{}, err
	}
	if memory.killed && !memory.atLimit {
		return Outcome{}, errors.New("the machine ran out of memory while the job was within its limit")
	}
	outcome := Outcome{
		ExitCode:   exit.Code & 0xff,
		Signal:     exit.Signal & 0x7f,
		Wall:       min(max(exit.Wall, 0), api.Seconds(limits.TimeoutS)+killGrace),
		CPU:        cpu,
		PeakMemory: memory.peak,
	}
	if memory.peak == 0 {
		outcome.PeakMemory = min(max(exit.MaxRSS, 0), limits.MemoryMB<<20)
	}
	if outcome.Signal != 0 {
		outcome.ExitCode = 128 + outcome.Signal
	}
	switch {
	case memory.killed:
		outcome.Status = api.StatusOutOfMemory
	case exit.TimedOut, limits.CPUTimeS != 0 && cpu >= api.Seconds(limits.CPUTimeS):
		outcome.Status = api.StatusTimedOut
	case exit.Killed:
		outcome.Status = api.StatusCanceled
	case outcome.ExitCode == 0:
		outcome.Status = api.StatusSucceeded
	default:
		outcome.Status = api.StatusFailed
	}
	if outcome.Status == api.StatusFailed && s.disks[len(s.disks)-1].starved() {
		return Outcome{}, errors.New("the machine's disk is full, which may be why the job failed")
	}
	return outcome, nil
}
