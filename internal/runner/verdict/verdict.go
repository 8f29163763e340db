//go:build linux

// Package verdict decides when a job must be stopped, and turns what the guest and the kernel say of
// its end into an outcome. Every runtime uses it, so that all give the same verdicts.
package verdict

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/disk"
)

// KillGrace is how long a guest may take to end a job before it is given up.
const KillGrace = 30 * time.Second

// These are the machine's failures, for which no job gets a verdict.
var (
	ErrUnresponsive    = errors.New("the guest did not end the job in time")
	ErrHostOutOfMemory = errors.New("the machine ran out of memory, or its sessions passed --session-memory-mb, while the job was within its limit")
	ErrNoExit          = errors.New("the guest did not say how the job ended")
)

// Of returns the outcome of a job that used cpu and ended with exit. It bounds all that it takes from
// exit, because the guest is not trusted.
func Of(exit *wire.Exit, limits api.Limits, cpu time.Duration) runner.Outcome {
	outcome := runner.Outcome{
		ExitCode:   exit.Code & 0xff,
		Signal:     exit.Signal & 0x7f,
		Wall:       max(exit.Wall, 0),
		CPU:        cpu,
		PeakMemory: min(max(exit.MaxRSS, 0), limits.MemoryMB<<20),
		Warm:       exit.Warm,
	}
	if limits.TimeoutS != 0 {
		outcome.Wall = min(outcome.Wall, api.Seconds(limits.TimeoutS)+KillGrace)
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

// CheckHostDisk returns an error if a job failed while the host's file system at dir was full, or had no more
// room for its disk. Writes within the job's limit then fail, so the job must not get the blame.
func CheckHostDisk(outcome runner.Outcome, dir string, scratch *disk.Disk) error {
	const reserveBytes = 20 << 20 // file systems keep a little back
	var host unix.Statfs_t
	if outcome.Status != api.StatusFailed || unix.Statfs(dir, &host) != nil {
		return nil //nolint:nilerr // a disk that cannot be measured is not known to be full
	}
	if host.Blocks != 0 && host.Bfree*uint64(host.Bsize) < reserveBytes {
		return errors.New("the machine's disk is full, which may be why the job failed")
	}
	return scratch.Shortage(time.Now().Add(-outcome.Wall))
}
