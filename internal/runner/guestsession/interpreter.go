//go:build linux

package guestsession

import (
	"context"
	_ "embed"
	"os"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

//go:embed interpreter.py
var interpreterSource string

// interpreter is a session's resident Python, which it starts again whenever it has died.
type interpreter struct {
	guest *guestclient.Pool
	runs  *runs
	// runFile holds the run of the present process, for a later process of the worker.
	runFile string

	mu      sync.Mutex
	current *pythonProcess
	// lost says that the session had an interpreter before it came here, and has started none since.
	lost bool
}

func (i *interpreter) hasState() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.current != nil || i.lost
}

// evaluation is one job's work for the interpreter.
type evaluation struct {
	// start is used if the session has no living interpreter.
	start   *wire.Start
	request request
	limits  api.Limits
}

// evaluate runs a job's code, and returns when that has ended.
func (i *interpreter) evaluate(ctx context.Context, job evaluation, pipes *stdio.Pipes, started func(run string)) (result, error) {
	began := time.Now()
	python, replaced, err := i.ensureRunning(ctx, job.start, pipes)
	if err != nil {
		return result{}, err
	}
	unmark, err := i.runs.mark(python.run)
	if err != nil {
		return result{}, err
	}
	defer unmark()
	started(python.run)

	tracker := i.runs.tracker
	killsBefore := tracker.MemoryKills(python.run)
	cpuBefore, _ := tracker.CPUTime(python.run)
	cpuTime := func() (time.Duration, error) {
		total, err := tracker.CPUTime(python.run)
		return total - cpuBefore, err
	}
	answer, stopped, err := python.evaluate(ctx, job, pipes, cpuTime)
	if err == nil && stopped != "" {
		err = i.runs.kill(ctx, python.run, true)
	}
	if err != nil {
		return result{}, err
	}
	cpu, _ := cpuTime()
	died := answer == nil
	if died { // it may have been killed just before the job, and still have been dying
		killsBefore = python.memoryKills
	}
	python.memoryKills = tracker.MemoryKills(python.run)
	kills := python.memoryKills - killsBefore

	var exit *wire.Exit
	if died {
		exit = python.exit
		answer = new(response)
		err = i.replace(nil)
	} else {
		exit = &wire.Exit{Code: answer.ExitCode, MaxRSS: answer.MaxRSS}
		if orphans := tracker.Disown(python.run); orphans != "" {
			i.runs.retire(orphans)
		}
	}
	exit.Wall = time.Since(began)
	exit.TimedOut = stopped == api.StatusTimedOut
	exit.Killed = stopped == api.StatusCanceled
	outcome := verdict.Of(exit, job.limits, cpu)
	outcome.Evaluation = answer.Evaluation
	outcome.Evaluation.StateReset = replaced || died
	return result{outcome: outcome, memoryKills: kills}, err
}

// ensureRunning starts a process if none is alive, even if ctx has ended, and reports whether that
// replaces another. What a new process prints as it starts goes to pipes.
func (i *interpreter) ensureRunning(ctx context.Context, start *wire.Start, pipes *stdio.Pipes) (python *pythonProcess, replaced bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), verdict.KillGrace)
	defer cancel()
	i.mu.Lock()
	previous := i.current
	i.mu.Unlock()
	if previous != nil {
		reply, err := i.guest.Call(ctx, wire.SessionCall{Run: previous.run})
		if err != nil || reply.Done {
			return previous, false, err
		}
	}
	run := api.NewID()
	if err := i.runs.start(ctx, run, start, pipes); err != nil {
		return nil, false, err
	}
	python = watchPython(i.guest, i.runs.tracker, run)
	replaced = i.hasState()
	return python, replaced, i.replace(python)
}

// replace makes python, which may be nil, the present process, and forgets the one before.
func (i *interpreter) replace(python *pythonProcess) error {
	if previous := i.swap(python); previous != nil {
		previous.stopWatching()
		i.runs.retire(previous.run)
	}
	if python == nil {
		return os.Remove(i.runFile)
	}
	return os.WriteFile(i.runFile, []byte(python.run), 0o600)
}

func (i *interpreter) swap(python *pythonProcess) (previous *pythonProcess) {
	i.mu.Lock()
	defer i.mu.Unlock()
	previous = i.current
	i.current, i.lost = python, false
	return previous
}

// adopt takes over the process that an earlier process of the worker started, if there is one.
func (i *interpreter) adopt() {
	if run, err := os.ReadFile(i.runFile); err == nil {
		i.swap(watchPython(i.guest, i.runs.tracker, string(run)))
	}
}

// detach lets go of the process, which goes on running.
func (i *interpreter) detach() {
	if python := i.swap(nil); python != nil {
		python.stopWatching()
	}
}
