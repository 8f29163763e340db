//go:build linux

package cells

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// deadlineSlack is how long after a timeout the guest has surely killed the job.
const deadlineSlack = 250 * time.Millisecond

// stagedJob is a job that only needs starting.
type stagedJob struct {
	guest  *guestclient.Conn
	socket string
	// dir is the worker's folder.
	dir     string
	disk    *disk.Disk
	limiter cgroup.Limiter
	limits  api.Limits
	run     wire.Run
}

// execute has the guest make the job's process, which waits at the gate until the claim is granted. It
// returns when all the job's processes are gone. The exit is nil after an error, or a refused permit.
func (j *stagedJob) execute(ctx context.Context, streams runner.Streams, gate *gate) (*wire.Exit, error) {
	pipes, err := stdio.Open(gate.guard(streams), j.dir)
	if err != nil {
		return nil, err
	}
	// waitCtx outlasts ctx, because a canceled job must still be seen to end.
	waitCtx, stopWaiting := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopWaiting(nil)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		refusal := gate.decide(streams.Permit)
		overdue := time.AfterFunc(j.run.Timeout+verdict.KillGrace, func() { stopWaiting(verdict.ErrUnresponsive) })
		defer overdue.Stop()
		if refusal != nil || j.awaitKillCause(ctx, waitCtx.Done()) {
			overdue.Reset(verdict.KillGrace)
			j.unthrottle()
			j.killUntilDone(waitCtx)
		}
	})

	fds := slices.Concat(pipes.JobFDs(), j.limiter.Descriptors(), []int{gate.fd})
	reply, err := j.guest.Call(waitCtx, wire.Request{Run: &j.run}, fds...)
	stopWaiting(nil)
	watcher.Wait()
	if err := errors.Join(err, pipes.Close()); err != nil || gate.refusal != nil {
		return nil, err
	}
	if reply.Exit == nil {
		return nil, verdict.ErrNoExit
	}
	return reply.Exit, nil
}

// awaitKillCause reports whether ctx ended, or the job used its CPU time, before done. The guest
// enforces the timeout, because it alone knows when the process began.
func (j *stagedJob) awaitKillCause(ctx context.Context, done <-chan struct{}) bool {
	limits := j.limits
	if stopped := verdict.AwaitStop(ctx, done, limits, deadlineSlack, j.limiter.CPUTime); stopped != api.StatusTimedOut {
		return stopped != ""
	}
	j.unthrottle()
	if used, _ := j.limiter.CPUTime(); limits.CPUTimeS != 0 && used >= api.Seconds(limits.CPUTimeS) {
		return true
	}
	// The guest is enforcing the timeout, so only the CPU time and a cancel are left to watch.
	limits.TimeoutS = 0
	return verdict.AwaitStop(ctx, done, limits, 0, j.limiter.CPUTime) != ""
}

// unthrottle lifts the CPU limit of a job that is being killed.
func (j *stagedJob) unthrottle() {
	limits := j.limits
	limits.CPUs = cgroup.Unthrottled(limits.CPUs)
	_ = j.limiter.Apply(limits) // without it the job only takes longer to end
}

// killUntilDone asks again and again until ctx ends, because a kill can arrive before the run does.
func (j *stagedJob) killUntilDone(ctx context.Context) {
	conn := guestclient.NewConn(j.socket)
	defer conn.Close()
	for ctx.Err() == nil {
		_, _ = conn.Call(ctx, wire.Request{Kill: &wire.Kill{ID: j.run.ID}}) // the run's own call sees a dead guest
		select {
		case <-ctx.Done():
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// outcome returns the outcome of the job, with its usage taken from the cgroup.
func (j *stagedJob) outcome(exit *wire.Exit) (runner.Outcome, error) {
	cpu, cpuErr := j.limiter.CPUTime()
	memory, memoryErr := j.limiter.Memory()
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return runner.Outcome{}, err
	}
	if memory.Killed && !memory.AtLimit {
		return runner.Outcome{}, verdict.ErrHostOutOfMemory
	}
	outcome := verdict.Of(exit, j.limits, cpu)
	if memory.Peak != 0 {
		outcome.PeakMemory = memory.Peak
	}
	if memory.Killed {
		outcome.Status = api.StatusOutOfMemory
	}
	return outcome, verdict.CheckHostDisk(outcome, j.dir, j.disk)
}
