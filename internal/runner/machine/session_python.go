//go:build linux

package machine

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

//go:embed interpreter.py
var interpreterSource string

const (
	// interpreterFile holds the run of the session's interpreter.
	interpreterFile = "python"
	// interruptGrace is how long code has to heed an interrupt before its interpreter is killed.
	interruptGrace = 2 * time.Second
	// maxAnswerBytes is above the sum of the bounds in interpreter.py.
	maxAnswerBytes = 32 << 20
)

// interpreter is a session's resident Python. Its exit or err is set once done is closed.
type interpreter struct {
	run  string
	done chan struct{}
	exit *wire.Exit
	err  error
	stop context.CancelFunc
}

func (s *Session) watchInterpreter(run string) *interpreter {
	ctx, stop := context.WithCancel(context.Background())
	python := &interpreter{run: run, done: make(chan struct{}), stop: stop}
	go func() {
		defer close(python.done)
		l := link{path: s.socket()}
		defer l.close()
		reply, err := l.call(ctx, wire.Request{Session: &wire.SessionCall{Run: run, Wait: true}})
		if python.exit, python.err = reply.Exit, err; err == nil && reply.Exit == nil {
			python.err = errors.New("the guest did not say how the interpreter ended")
		}
	}()
	return python
}

func (p *interpreter) abandon() {
	p.stop()
	<-p.done
}

// swapInterpreter makes python, which may be nil, the session's, and forgets the one before.
func (s *Session) swapInterpreter(python *interpreter) error {
	s.mu.Lock()
	before := s.python
	s.python = python
	s.mu.Unlock()
	if before != nil {
		before.abandon()
		s.retire(before.run)
	}
	if python == nil {
		return os.Remove(s.path(interpreterFile))
	}
	return os.WriteFile(s.path(interpreterFile), []byte(python.run), 0o600)
}

// liveInterpreter starts one if it must, and says whether that replaces another.
// What a new one prints as it starts is this job's output.
func (t *Turn) liveInterpreter(ctx context.Context, pipes *pipes) (python *interpreter, replaced bool, err error) {
	s := t.session
	s.mu.Lock()
	python = s.python
	s.mu.Unlock()
	if python != nil {
		if reply, err := s.call(ctx, wire.SessionCall{Run: python.run}); err != nil || reply.Done {
			return python, false, err
		}
	}
	run, replaced := api.NewID(), python != nil
	// On the command line, the source would match many a "pkill -f".
	start := t.start(append(slices.Clone(t.job.Python.Interpreter), "-c", `exec(__import__("os").environ.pop("SANDQ_PY"))`),
		append(slices.Clone(s.file.Env), "SANDQ_PY="+interpreterSource), 0)
	start.Resident, start.Cwd = true, s.file.Workdir
	if err := s.launch(ctx, run, start, pipes); err != nil {
		return nil, false, err
	}
	python = s.watchInterpreter(run)
	return python, replaced, s.swapInterpreter(python)
}

// question and answer are JSON lines, to and from interpreter.py.
type (
	question struct {
		Code []byte            `json:"code"`
		Env  map[string]string `json:"env"`
		Cwd  string            `json:"cwd"`
	}
	answer struct {
		api.Evaluation
		ExitCode int   `json:"exit_code"`
		MaxRSS   int64 `json:"max_rss"`
	}
)

func (t *Turn) question() question {
	q := question{Code: t.job.Python.Code, Env: map[string]string{}}
	if t.job.Cwd != "" {
		q.Cwd = t.stage.Cwd
	}
	for _, pair := range environment(t.job, &runner.Image{Config: t.session.file.Config}) {
		if name, value, _ := strings.Cut(pair, "="); !slices.Contains(t.session.file.Env, pair) {
			q.Env[name] = value
		}
	}
	return q
}

// ask hands the job's streams to the interpreter, and returns its answer, or nil
// if it gives none before it ends.
func (t *Turn) ask(ctx context.Context, python *interpreter, pipes *pipes) (*answer, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(ends[0], true) // fails only for a bad descriptor
	channel := os.NewFile(uintptr(ends[0]), "interpreter")
	defer channel.Close()
	_, err = t.session.once(ctx, wire.SessionCall{Run: python.run, Hand: true, Merged: pipes.merged()}, append(pipes.remote(), ends[1])...)
	wire.CloseAll(ends[1])
	if err != nil {
		return nil, err
	}
	answered := make(chan *answer, 1)
	go func() {
		_ = json.NewEncoder(channel).Encode(t.question()) // an interpreter that has gone gives no answer
		line, _ := bufio.NewReader(io.LimitReader(channel, maxAnswerBytes)).ReadBytes('\n')
		a := new(answer)
		if json.Unmarshal([]byte(strings.ToValidUTF8(string(line), "\uFFFD")), a) != nil {
			a = nil
		}
		answered <- a
	}()
	select {
	case a := <-answered:
		return a, nil
	case <-python.done: // its children may hold the channel open
	case <-ctx.Done():
	}
	_ = channel.Close()
	return <-answered, context.Cause(ctx)
}

func (t *Turn) evaluate(ctx context.Context, pipes *pipes, started func(run string)) (runner.Outcome, error) {
	s, began := t.session, time.Now()
	waiting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	starting, cancel := context.WithTimeout(waiting, killGrace)
	defer cancel()
	python, replaced, err := t.liveInterpreter(starting, pipes)
	if err != nil {
		return runner.Outcome{}, err
	}
	unmark, err := s.mark(python.run)
	if err != nil {
		return runner.Outcome{}, err
	}
	defer unmark()
	started(python.run)
	killsBefore := s.groups.memoryKills(python.run)
	cpuBefore, _ := s.groups.cpuTime(python.run)
	used := func() (time.Duration, error) {
		cpu, err := s.groups.cpuTime(python.run)
		return cpu - cpuBefore, err
	}

	var stopped api.Status
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if stopped = awaitStop(ctx, waiting.Done(), t.job.Limits, 0, used); stopped != "" {
			defer time.AfterFunc(killGrace, func() { giveUp(errUnresponsive) }).Stop()
			s.interrupt(waiting, python)
		}
	})
	a, err := t.ask(waiting, python, pipes)
	if a == nil && err == nil {
		err = s.bury(waiting, python)
	}
	giveUp(nil)
	watcher.Wait()
	if err == nil && stopped != "" {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killGrace)
		defer cancel()
		err = s.groups.kill(killing, python.run, true)
	}
	if err != nil {
		return runner.Outcome{}, err
	}
	cpu, _ := used()
	kills := s.groups.memoryKills(python.run) - killsBefore
	var exit *wire.Exit
	died := a == nil
	if died {
		exit, a, err = python.exit, new(answer), s.swapInterpreter(nil)
	} else {
		exit = &wire.Exit{Code: a.ExitCode, MaxRSS: a.MaxRSS}
		if orphans := s.groups.disown(python.run); orphans != "" {
			s.retire(orphans)
		}
	}
	exit.Wall, exit.TimedOut, exit.Killed = time.Since(began), stopped == api.StatusTimedOut, stopped == api.StatusCanceled
	outcome := verdict(exit, t.job.Limits, cpu)
	outcome.Evaluation, t.memoryKills = a.Evaluation, kills
	outcome.Evaluation.StateReset = replaced || died
	return outcome, err
}

// interrupt asks until ctx ends, and after a while kills.
func (s *Session) interrupt(ctx context.Context, python *interpreter) {
	for began := time.Now(); ctx.Err() == nil; {
		signal := unix.SIGINT
		if time.Since(began) >= interruptGrace {
			signal = unix.SIGKILL
		}
		_, _ = s.once(ctx, wire.SessionCall{Run: python.run, Signal: int(signal), Alone: true})
		_ = s.groups.kill(ctx, python.run, true) // it may be waiting for one of them
		select {
		case <-ctx.Done():
		case <-time.After(interruptGrace / 2):
		}
	}
}

// bury waits for the end of an interpreter that gave no answer, which it has no use without.
func (s *Session) bury(ctx context.Context, python *interpreter) error {
	select {
	case <-python.done:
		return python.err
	case <-time.After(interruptGrace):
	}
	_, err := s.once(ctx, wire.SessionCall{Run: python.run, Signal: killSignal, Alone: true})
	select {
	case <-python.done:
		return errors.Join(err, python.err)
	case <-time.After(killGrace):
		return errUnresponsive
	}
}
