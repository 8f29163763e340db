//go:build linux

package guestsession

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/jobspec"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// stagedJob implements runner.SessionJob.
type stagedJob struct {
	session *Session
	job     *runner.Job
	stage   *wire.Stage
	// programName is what the job's command calls its program, and programPath is that file's whole path.
	programName, programPath string
	// endTurn and allowFreeze give up the job's shares of the session's two locks.
	endTurn, allowFreeze func()
	// runID is that of its present command. resumed says that an earlier process of the worker started that.
	runID   string
	resumed bool
	// only says that the session ends with this job, so all its processes are this job's.
	only bool
}

func newStagedJob(session *Session, job *runner.Job, spec *wire.Stage) *stagedJob {
	return &stagedJob{session: session, job: job, stage: spec, endTurn: func() {}, allowFreeze: func() {}}
}

// result is how a job ended, before a lack of memory is taken into account.
type result struct {
	outcome runner.Outcome
	// memoryKills counts the job's own processes that were killed for memory.
	memoryKills int64
}

// Stage implements runner.Session.
func (s *Session) Stage(ctx context.Context, job *runner.Job) (runner.SessionJob, error) {
	job, err := s.adapt(job)
	if err != nil {
		return nil, err
	}
	spec, contents := jobspec.Stage(job, &s.record.Config)
	spec.OwnWorkdir = false
	if job.Python != nil && spec.User != s.record.User {
		return nil, api.Invalid("user", "is not the user of the session's Python interpreter").Suggest("Leave user out, or run python3 with argv or shell.")
	}
	j := newStagedJob(s, job, spec)
	if !job.Background && !job.Parallel {
		j.endTurn, err = s.turn.share(ctx)
	}
	if err == nil {
		j.allowFreeze, err = s.thawed.share(ctx)
	}
	if err != nil {
		j.unlock()
		return nil, err
	}
	s.disk.Prepare()
	conn := s.guest.Get()
	defer s.guest.Put(conn)
	j.programPath, err = conn.Stage(ctx, spec, contents)
	if guestclient.IsBroken(err) && ctx.Err() == nil {
		j.programPath, err = conn.Stage(ctx, spec, contents)
	}
	if err != nil {
		j.unlock()
		return nil, err
	}
	j.programName = jobspec.ProgramName(job, j.programPath)
	return j, nil
}

// OnlyJob returns a job that runs as the only job of a session that ends with it. Such a session has no
// folder. The caller has adapted the job and staged it with spec, and the result needs no Close.
func OnlyJob(cfg Config, job *runner.Job, spec *wire.Stage, programName string) runner.SessionJob {
	session := New(cfg)
	session.runs.markerDir = ""
	j := newStagedJob(session, job, spec)
	j.programName, j.only = programName, true
	return j
}

func (s *Session) adapt(job *runner.Job) (*runner.Job, error) {
	if s.backend.Adapt == nil {
		return job, nil
	}
	return s.backend.Adapt(job)
}

func (j *stagedJob) unlock() {
	j.allowFreeze()
	j.endTurn()
}

func (j *stagedJob) Restage(ctx context.Context, job *runner.Job) (err error) {
	j.job, err = j.session.adapt(job)
	if err != nil {
		return err
	}
	j.allowFreeze()
	j.allowFreeze, err = j.session.thawed.share(ctx)
	return err
}

func (j *stagedJob) Files() runner.Files { return j.session.Files() }

func (j *stagedJob) Close() {
	defer j.unlock()
	if j.programPath != "" { // a detached job has none, since it may still read it
		_ = j.tell(wire.SessionCall{Remove: j.programPath}) // otherwise the next program gets a similar name
	}
}

func (j *stagedJob) Run(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	pipes, err := stdio.Open(streams, j.session.dir.Path())
	if err != nil {
		return runner.Outcome{}, err
	}
	return j.run(ctx, pipes, streams)
}

// run closes the pipes.
func (j *stagedJob) run(ctx context.Context, pipes *stdio.Pipes, streams runner.Streams) (runner.Outcome, error) {
	backend, dir := j.session.backend, j.session.dir.Path()
	monitor, err := backend.Resources.Monitor()
	if err != nil {
		return runner.Outcome{}, errors.Join(err, pipes.Close())
	}
	defer monitor.Close()

	stopEnforcing := monitor.EnforceMemory()
	ended, err := j.execute(ctx, pipes, streams)
	stopEnforcing()
	if errors.Is(err, errDetached) {
		return runner.Outcome{}, j.detach(ctx, pipes)
	}
	if err == nil && backend.RelaysOutput {
		err = j.tell(wire.SessionCall{Flush: true})
	}
	if err != nil {
		if outcome, blamed := monitor.BlameCrash(); blamed {
			return outcome, pipes.Close()
		}
	}
	if err := errors.Join(err, pipes.HandOver(j.discardOutput)); err != nil {
		return runner.Outcome{}, err
	}
	outcome, err := blameMemory(ended, j.only, monitor)
	if err != nil {
		return runner.Outcome{}, err
	}
	if !j.only { // its result vouches for the files that it wrote
		if err := j.session.disk.Confirm(); err != nil {
			return runner.Outcome{}, err
		}
	}
	return outcome, verdict.CheckHostDisk(outcome, dir, j.session.disk)
}

// execute runs the job's command, or gives its code to the session's interpreter.
func (j *stagedJob) execute(ctx context.Context, pipes *stdio.Pipes, streams runner.Streams) (result, error) {
	s := j.session
	started := func(run string) {
		j.allowFreeze()
		if streams.Started != nil {
			streams.Started(process{guest: s.guest, run: run})
		}
	}
	if j.job.Python != nil {
		code := evaluation{start: j.interpreterStart(), request: j.interpreterRequest(), limits: j.job.Limits}
		return s.interpreter.evaluate(ctx, code, pipes, started)
	}
	cmd := command{runs: s.runs, limits: j.job.Limits, killEndsCell: j.only, detach: streams.Detach}
	if !j.resumed {
		j.runID = api.NewID()
		cmd.start = j.startRequest(j.job.Command(j.programName), jobspec.Env(j.job, &s.record.Config))
		cmd.start.Process.Timeout = api.Seconds(j.job.Limits.TimeoutS)
	}
	cmd.run = j.runID
	return cmd.execute(ctx, pipes, started)
}

// startRequest describes a process that has the job's user, folder and terminal.
func (j *stagedJob) startRequest(argv, env []string) *wire.Start {
	unified := j.session.backend.UnifiedCgroups
	start := &wire.Start{User: j.stage.User, Cwd: j.stage.Cwd, PIDs: j.session.record.PIDs, Process: wire.Run{
		Argv: argv, Fallback: j.job.Fallback, Env: env, StackBytes: jobspec.StackBytes(j.job), Unified: unified, Nested: !unified,
	}}
	if size := j.job.Terminal; size != nil {
		start.Terminal = window(*size)
	}
	return start
}

// interpreterStart describes the interpreter that the job starts if the session has none.
func (j *stagedJob) interpreterStart() *wire.Start {
	record := &j.session.record
	// On the command line, the source would match many a "pkill -f".
	argv := append(slices.Clone(j.job.Python.Interpreter), "-c", `exec(__import__("os").environ.pop("SANDQ_PY"))`)
	env := append(slices.Clone(record.Env), "SANDQ_PY="+interpreterSource)
	start := j.startRequest(argv, env)
	start.Resident = true
	start.Cwd = record.Workdir
	return start
}

// interpreterRequest has the job's code, and those of its settings that differ from the session's.
func (j *stagedJob) interpreterRequest() request {
	record := &j.session.record
	req := request{Code: j.job.Python.Code, Env: map[string]string{}}
	if j.job.Cwd != "" {
		req.Cwd = j.stage.Cwd
	}
	for _, pair := range jobspec.Env(j.job, &record.Config) {
		if !slices.Contains(record.Env, pair) {
			name, value, _ := strings.Cut(pair, "=")
			req.Env[name] = value
		}
	}
	return req
}

// discardOutput has the guest read and drop what the job's surviving processes print.
func (j *stagedJob) discardOutput(fds []int) {
	_ = j.tell(wire.SessionCall{Drain: true}, fds...) // if it fails, so has the session
}

// tell makes a call that is due even if the job was canceled.
func (j *stagedJob) tell(call wire.SessionCall, fds ...int) error {
	ctx, cancel := context.WithTimeout(context.Background(), verdict.KillGrace)
	defer cancel()
	_, err := j.session.guest.Call(ctx, call, fds...)
	return err
}

// blameMemory makes a job out_of_memory if a process that may be its own was killed for memory. Among
// other jobs, only one that failed gets that verdict.
func blameMemory(ended result, onlyJob bool, monitor Monitor) (runner.Outcome, error) {
	outcome := ended.outcome
	if outcome.Status != api.StatusFailed && !onlyJob {
		return outcome, nil
	}
	killed, atLimit := monitor.MemoryShortage()
	if !killed && ended.memoryKills == 0 {
		return outcome, nil
	}
	if !atLimit {
		return runner.Outcome{}, verdict.ErrHostOutOfMemory
	}
	outcome.Status = api.StatusOutOfMemory
	return outcome, nil
}
