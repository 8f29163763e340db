//go:build linux

package liveapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"syscall"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/strictjson"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Process is the running program of a job.
type Process interface {
	Signal(context.Context, syscall.Signal) error
	Resize(context.Context, api.Terminal) error
}

// Job connects a session's job with those who feed it, signal it or attach to it.
type Job struct {
	stdin *stdin
	// screen is nil without a terminal.
	screen *screen

	process  Process
	started  chan struct{}
	exitCode atomic.Pointer[int]
	life     context.Context
	end      context.CancelFunc
}

// NewJob returns a job that has not started. Its owner must call End.
func NewJob(terminal bool) *Job {
	j := &Job{started: make(chan struct{})}
	j.life, j.end = context.WithCancel(context.Background())
	j.stdin = newStdin(j.life)
	if terminal {
		j.screen = newScreen()
	}
	return j
}

// Screen is the latest output of a job's terminal, for a later process of the worker.
type Screen struct {
	Backlog []byte `json:"backlog"`
	// End counts all the output so far.
	End int64 `json:"end"`
}

// Screen returns that of the job. It is empty without a terminal.
func (j *Job) Screen() (saved Screen) {
	if s := j.screen; s != nil {
		s.change(func() { saved = Screen{Backlog: bytes.Clone(s.backlog.Bytes()), End: s.end} })
	}
	return saved
}

// RestoreScreen is called before any output.
func (j *Job) RestoreScreen(saved Screen) {
	if s := j.screen; s != nil {
		s.change(func() {
			s.backlog.Write(saved.Backlog)
			s.end = saved.End
		})
	}
}

// Stdin is what the process reads. Close it at once if the job cannot be fed.
func (j *Job) Stdin() io.ReadCloser { return j.stdin }

// Output takes what the process prints. A slow client holds up a write for a moment at most.
func (j *Job) Output() io.Writer {
	if j.screen == nil {
		return io.Discard
	}
	return j.screen
}

// Started lets through the calls that wait for the process. Call it once at most.
func (j *Job) Started(p Process) {
	j.process = p
	close(j.started)
}

// Exited notes the exit code for attached clients. Call it before End.
func (j *Job) Exited(code int) { j.exitCode.Store(&code) }

// End follows the last output. It may be repeated.
func (j *Job) End() {
	j.end()
	if j.screen != nil {
		j.screen.close()
	}
}

func errEnded() *api.Error { return api.NewError(api.CodeJobNotRunning, "the job has ended") }

// act waits for the process, and calls f unless the job has ended.
func (j *Job) act(ctx context.Context, f func(Process) error) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-j.life.Done():
	case <-j.started:
	}
	if j.life.Err() != nil {
		return errEnded()
	}
	err := f(j.process)
	if errors.Is(err, runner.ErrEnded) || err != nil && j.life.Err() != nil {
		return errEnded()
	}
	return err
}

func (j *Job) serveSignal(w http.ResponseWriter, r *workerrpc.Request) error {
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<10))
	if err != nil {
		return err
	}
	var request api.SignalRequest
	if refusal := strictjson.Decode(body, &request); refusal != nil {
		return refusal
	}
	number, refusal := request.Signal.Number()
	if refusal != nil {
		return refusal
	}
	if err := j.act(r.Context(), func(p Process) error { return p.Signal(r.Context(), syscall.Signal(number)) }); err != nil {
		return err
	}
	workerrpc.Reply(w, api.Signaled{Number: number})
	return nil
}
