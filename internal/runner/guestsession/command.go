//go:build linux

package guestsession

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// command is a job that is a run of its own.
type command struct {
	runs *runs
	run  string
	// start is nil for a run that an earlier process of the worker has started.
	start  *wire.Start
	limits api.Limits
	// killEndsCell says that nothing can start in the cell once the run has been killed.
	killEndsCell bool
	// detach is closed when the job is to be left to the worker's next process.
	detach <-chan struct{}
}

// errDetached means that the command was asked to let go of its run, which goes on.
var errDetached = errors.New("the run was detached")

func (c *command) isDetached() bool {
	select {
	case <-c.detach:
		return true
	default:
		return false
	}
}

// execute starts the command, and returns when its first process has ended. If a limit or ctx ended
// it, its other processes are gone too.
func (c *command) execute(ctx context.Context, pipes *stdio.Pipes, started func(run string)) (_ result, err error) {
	unmark, err := c.runs.mark(c.run)
	if err != nil {
		return result{}, err
	}
	defer func() {
		if !errors.Is(err, errDetached) {
			unmark()
			c.runs.retire(c.run)
		}
	}()

	// waitCtx outlasts ctx, because a canceled job must still be seen to end.
	waitCtx, stopWaiting := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopWaiting(nil)
	startReturned := make(chan struct{})
	var stopped api.Status
	var watcher sync.WaitGroup
	if c.detach != nil {
		watcher.Go(func() {
			<-startReturned
			select {
			case <-c.detach:
				stopWaiting(errDetached)
			case <-waitCtx.Done():
			}
		})
	}
	watcher.Go(func() {
		// The guest enforces the timeout. This later one is for a process that is stuck, or frozen.
		stopped = verdict.AwaitStop(ctx, waitCtx.Done(), c.limits, verdict.KillGrace, c.cpuTime)
		if stopped == "" || c.isDetached() {
			return
		}
		overdue := time.AfterFunc(verdict.KillGrace, func() { stopWaiting(verdict.ErrUnresponsive) })
		defer overdue.Stop()
		if c.killEndsCell {
			<-startReturned
		}
		c.killUntilDone(waitCtx)
	})

	var exit *wire.Exit
	if c.start != nil {
		err = c.runs.start(waitCtx, c.run, c.start, pipes)
	}
	close(startReturned)
	if err == nil {
		started(c.run)
		exit, err = c.runs.await(waitCtx, c.run)
	}
	stopWaiting(nil)
	watcher.Wait()
	if errors.Is(err, errDetached) {
		// A job that was being killed is left too. Its next worker finds that it has ended, or cancels it again.
		return result{}, errDetached
	}
	if err != nil || stopped != "" || exit.TimedOut {
		err = errors.Join(err, c.runs.kill(ctx, c.run, false))
	}
	cpu, cpuErr := c.cpuTime()
	if err := errors.Join(err, cpuErr); err != nil {
		return result{}, err
	}
	killed := exit.Signal == killSignal
	exit.TimedOut = exit.TimedOut || killed && stopped == api.StatusTimedOut
	exit.Killed = killed && stopped == api.StatusCanceled
	return result{outcome: verdict.Of(exit, c.limits, cpu), memoryKills: c.runs.tracker.MemoryKills(c.run)}, nil
}

func (c *command) cpuTime() (time.Duration, error) { return c.runs.tracker.CPUTime(c.run) }

// killUntilDone kills the run again and again until ctx ends, because a kill can overtake the start.
func (c *command) killUntilDone(ctx context.Context) {
	// The first process goes first, or it could outlive a child and exit in its own way.
	signalCtx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = c.runs.guest.CallOnce(signalCtx, wire.SessionCall{Run: c.run, Signal: killSignal})
	for ctx.Err() == nil {
		_ = c.runs.tracker.Kill(ctx, c.run, false)
		time.Sleep(2 * time.Millisecond)
	}
}
