//go:build linux

package guestsession

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

const (
	// interruptGrace is how long code has to heed an interrupt before its interpreter is killed.
	interruptGrace = 2 * time.Second
	// maxResponseBytes is above the sum of the bounds in interpreter.py.
	maxResponseBytes = 32 << 20
)

// request and response are JSON lines, to and from interpreter.py.
type (
	request struct {
		Code []byte            `json:"code"`
		Env  map[string]string `json:"env"`
		Cwd  string            `json:"cwd"`
	}
	response struct {
		api.Evaluation
		ExitCode int   `json:"exit_code"`
		MaxRSS   int64 `json:"max_rss"`
	}
)

// pythonProcess is one process that runs interpreter.py.
type pythonProcess struct {
	guest   *guestclient.Pool
	tracker Tracker
	run     string
	cancel  context.CancelFunc

	// Once done is closed, either exit or err is set.
	done chan struct{}
	exit *wire.Exit
	err  error
	// memoryKills is how many of its run's processes had been killed for memory when its last job ended.
	memoryKills int64
}

// watchPython waits in the background for the end of a run. The result needs a stopWatching.
func watchPython(guest *guestclient.Pool, tracker Tracker, run string) *pythonProcess {
	ctx, cancel := context.WithCancel(context.Background())
	p := &pythonProcess{guest: guest, tracker: tracker, run: run, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		conn := guestclient.NewConn(guest.Socket())
		defer conn.Close()
		reply, err := conn.Call(ctx, wire.Request{Session: &wire.SessionCall{Run: run, Wait: true}})
		if err == nil && reply.Exit == nil {
			err = errors.New("the guest did not say how the interpreter ended")
		}
		p.exit, p.err = reply.Exit, err
	}()
	return p
}

func (p *pythonProcess) stopWatching() {
	p.cancel()
	<-p.done
}

// evaluate returns the response to a job, or nil once the process has ended without one. If ctx or a
// limit made it interrupt the code, it also returns the job's status.
func (p *pythonProcess) evaluate(ctx context.Context, job evaluation, pipes *stdio.Pipes, cpuTime func() (time.Duration, error)) (_ *response, stopped api.Status, err error) {
	// waitCtx outlasts ctx, because a canceled job must still be seen to end.
	waitCtx, stopWaiting := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopWaiting(nil)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		stopped = verdict.AwaitStop(ctx, waitCtx.Done(), job.limits, 0, cpuTime)
		if stopped == "" {
			return
		}
		overdue := time.AfterFunc(verdict.KillGrace, func() { stopWaiting(verdict.ErrUnresponsive) })
		defer overdue.Stop()
		p.interruptUntilDone(waitCtx)
	})
	answer, err := p.exchange(waitCtx, job.request, pipes)
	if answer == nil && err == nil {
		err = p.awaitExit(waitCtx)
	}
	stopWaiting(nil)
	watcher.Wait()
	return answer, stopped, err
}

// exchange hands the job's streams to the process, and returns its response, or nil if it gives none
// before it ends.
func (p *pythonProcess) exchange(ctx context.Context, req request, pipes *stdio.Pipes) (*response, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(ends[0], true) // fails only for a bad descriptor
	channel := os.NewFile(uintptr(ends[0]), "interpreter")
	defer channel.Close()
	_, err = p.guest.CallOnce(ctx, wire.SessionCall{Run: p.run, PassFDs: true, Merged: pipes.Merged()}, append(pipes.JobFDs(), ends[1])...)
	wire.CloseAll(ends[1])
	if err != nil {
		return nil, err
	}
	answered := make(chan *response, 1)
	go func() {
		_ = json.NewEncoder(channel).Encode(req) // an interpreter that has gone gives no response
		answered <- readResponse(channel)
	}()
	select {
	case answer := <-answered:
		return answer, nil
	case <-p.done: // its children may hold the channel open
	case <-ctx.Done():
	}
	_ = channel.Close()
	return <-answered, context.Cause(ctx)
}

// readResponse returns nil unless it can read a whole response.
func readResponse(r io.Reader) *response {
	line, _ := bufio.NewReader(io.LimitReader(r, maxResponseBytes)).ReadBytes('\n')
	answer := new(response)
	if json.Unmarshal([]byte(strings.ToValidUTF8(string(line), "\uFFFD")), answer) != nil {
		return nil
	}
	return answer
}

// interruptUntilDone interrupts the code until ctx ends, and after interruptGrace kills the process.
func (p *pythonProcess) interruptUntilDone(ctx context.Context) {
	began := time.Now()
	for ctx.Err() == nil {
		signal := unix.SIGINT
		if time.Since(began) >= interruptGrace {
			signal = unix.SIGKILL
		}
		_ = p.signal(ctx, signal)
		_ = p.tracker.Kill(ctx, p.run, true) // the code may be waiting for one of its children
		select {
		case <-ctx.Done():
		case <-time.After(interruptGrace / 2):
		}
	}
}

// awaitExit waits for the end of a process that gave no response. It kills one that lives on, since
// that is of no more use.
func (p *pythonProcess) awaitExit(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-time.After(interruptGrace):
	}
	err := p.signal(ctx, unix.SIGKILL)
	select {
	case <-p.done:
		return errors.Join(err, p.err)
	case <-time.After(verdict.KillGrace):
		return verdict.ErrUnresponsive
	}
}

func (p *pythonProcess) signal(ctx context.Context, signal unix.Signal) error {
	_, err := p.guest.CallOnce(ctx, wire.SessionCall{Run: p.run, Signal: int(signal), FirstOnly: true})
	return err
}
