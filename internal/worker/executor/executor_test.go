//go:build linux

package executor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/results/archive"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/imagecache"
	"github.com/sandq/sandq/internal/worker/slots"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

// world plays the ledger, the templates and the sandboxes, and notes what a job does to them.
type world struct {
	// These are what each call answers. claimErrs are used up one by one.
	takeErr, imageErr, stageErr, runErr, machineFault error
	claimErrs                                         []error
	imageDelay                                        time.Duration
	// whileRunning, unless nil, is called by a program that then runs until it is killed.
	whileRunning func(job *Job, stopWorker func())
	// writeErrs are used up one by one too. A job has output to store only if there are any.
	writeErrs []error
	// whileFull, unless nil, is called when the job begins to wait for room.
	whileFull func(job *Job, stopWorker func())

	job        *Job
	stopWorker func()
	mu         sync.Mutex
	events     []string
	tokens     map[string]bool
}

func (w *world) note(event string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, event)
}

func (w *world) Take(context.Context, queue.Ticket, string, string) (*queue.Record, []byte, error) {
	w.note("take")
	return new(queue.Record), nil, w.takeErr
}

func (w *world) Claim(_ context.Context, hold queue.Hold, _ int) (int, error) {
	return w.claim("claim", hold.Token)
}

func (w *world) TakeAndClaim(_ context.Context, _ queue.Ticket, _, token string, _ int) (int, error) {
	return w.claim("take and claim", token)
}

func (w *world) claim(event, token string) (_ int, err error) {
	time.Sleep(time.Second) // a process that did not wait for the reply would start first
	w.note(event)
	w.tokens[token] = true
	if len(w.claimErrs) > 0 {
		err, w.claimErrs = w.claimErrs[0], w.claimErrs[1:]
	}
	return 1, err
}

func (w *world) Finish(_ context.Context, _ queue.Hold, status api.Status, result queue.Result) (*queue.Record, error) {
	if result.Error != nil {
		status += api.Status(" " + result.Error.Code)
	}
	if result.Output != nil && result.Output.Lost {
		status += " without output"
	}
	w.note("finish " + string(status))
	return new(queue.Record), nil
}

func (w *world) SetBack(context.Context, queue.Hold, *api.Error) (*queue.Record, error) {
	w.note("set back")
	return new(queue.Record), nil
}

func (w *world) Release(context.Context, queue.Hold) (*queue.Record, error) {
	w.note("release")
	return new(queue.Record), nil
}

func (w *world) Postpone(context.Context, queue.Hold, time.Duration, time.Duration) error {
	w.note("postpone")
	return nil
}

func (w *world) Detach(context.Context, queue.Hold, string) error {
	w.note("detach")
	return nil
}

func (w *world) ShouldMove(context.Context, queue.Hold, int, int64, time.Duration) (bool, error) {
	return false, nil
}

// write stores the job's output.
func (w *world) write(_ context.Context, content blobs.Content) (_ queue.Blob, err error) {
	if len(w.writeErrs) > 0 {
		err, w.writeErrs = w.writeErrs[0], w.writeErrs[1:]
	}
	if err == nil {
		w.note("store")
	}
	return queue.Blob{Object: "object", Size: content.Size}, err
}

func (w *world) awaitRoom(context.Context, queue.Hold) error {
	w.note("await room")
	if w.whileFull != nil {
		w.whileFull(w.job, w.stopWorker)
	}
	return nil
}

func (w *world) Revision(context.Context, string) (*template.Revision, error) {
	return &template.Revision{Template: template.Default()}, nil
}

func (w *world) HoldImage(context.Context, string, *template.Revision, string, func()) (templatecache.HeldImage, error) {
	time.Sleep(w.imageDelay)
	kind := warmpool.Kind[runner.Sandbox]{Key: "k", MaxJobs: 100, MaxAge: time.Hour, New: func() runner.Sandbox { return &sandbox{world: w} }}
	return templatecache.HeldImage{Kind: kind, Release: func() {}}, w.imageErr
}

type sandbox struct {
	runner.Sandbox
	world *world
}

func (s *sandbox) ID() string                               { return fmt.Sprintf("%p", s) }
func (s *sandbox) Start(context.Context) error              { return nil }
func (s *sandbox) Check(context.Context) error              { return nil }
func (s *sandbox) Reset(context.Context) error              { return nil }
func (s *sandbox) Destroy(context.Context) error            { return nil }
func (s *sandbox) Stage(context.Context, *runner.Job) error { return s.world.stageErr }

func (s *sandbox) Run(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	if err := streams.Permit(); err != nil {
		return runner.Outcome{}, err
	}
	s.world.note("start")
	if s.world.whileRunning != nil {
		s.world.whileRunning(s.world.job, s.world.stopWorker)
		<-ctx.Done()
		return runner.Outcome{Status: api.StatusCanceled}, nil
	}
	return runner.Outcome{Status: api.StatusSucceeded}, s.world.runErr
}

// recorder has as many random bytes as it is told.
type recorder struct{ size int }

func (recorder) Stdout() io.Writer       { return io.Discard }
func (recorder) Stderr() io.Writer       { return io.Discard }
func (recorder) Discard(context.Context) {}

func (r recorder) Close() results.Recording {
	data, written := make([]byte, r.size), archive.NewWriter("")
	_, _ = rand.Read(data)
	written.Add(archive.Stdout, data)
	return results.Recording{Stdout: results.Recorded{Bytes: int64(r.size), Start: data}, Archive: written}
}

// execute sees one job through, and checks that it leaves no slot or sandbox in use.
func (w *world) execute(t *testing.T) {
	log, tracer := slog.New(slog.DiscardHandler), noop.NewTracerProvider().Tracer("")
	pool := warmpool.New[runner.Sandbox](warmpool.Config{Cap: 4, IdleTimeout: time.Hour, Log: log})
	defer pool.Close(t.Context())
	deliverer := &Deliverer{Tracer: tracer, Log: log}
	e := &Executor{
		Ledger: w, Tracer: tracer,
		Preparer: &Preparer{Ledger: w, Templates: w, Pool: &PoolStager{Pool: pool, CheckDisk: func() error { return nil }, Log: log}},
		Finisher: &Finisher{
			Ledger: w, Deliverer: deliverer, Storer: &Storer{WriteObject: w.write, AwaitRoom: w.awaitRoom, Log: log},
			Record: func(results.Attempt, int64, api.Keep) Recorder { return recorder{min(len(w.writeErrs), 1) * 5000} },
		},
		Rejecter: &Rejecter{
			Ledger: w, Deliverer: deliverer, Log: log,
			Diagnose:            func(context.Context) error { return w.machineFault },
			RuntimeStartedAfter: func(time.Time) bool { return false },
		},
	}
	running, stopWorker := context.WithCancel(t.Context())
	defer stopWorker()
	scheduler := slots.New(1, 4096)
	spec := queue.Spec{Argv: []string{"true"}}.Encode()
	ticket := queue.Ticket{Ref: queue.Ref{Tenant: "t", ID: "j"}, Preview: &queue.Preview{Spec: spec}}
	w.job = NewJob(ticket, "incarnation", scheduler.Reserve(ticket), Lifetime{Start: running, Run: running, Deliver: t.Context()})
	w.stopWorker, w.tokens = stopWorker, map[string]bool{}

	e.Execute(w.job)

	if scheduler.Busy() != 0 || pool.Stats().Leased != 0 || len(w.tokens) > 1 {
		t.Errorf("%d slots are busy, %d sandboxes are leased, and the claims had %d tokens", scheduler.Busy(), pool.Stats().Leased, len(w.tokens))
	}
}

func TestTheWayOfAJob(t *testing.T) {
	_, _ = recorder{1}.Close().Archive.Content() // the shared encoder must not belong to one of the bubbles
	broken := errors.New("broken")
	// Each of these lasts for more than an hour of tries.
	full, away := slices.Repeat([]error{new(queue.NoRoomError)}, 8000), slices.Repeat([]error{blobs.ErrBucketUnavailable}, 8000)
	for name, c := range map[string]struct {
		world *world
		want  string
	}{
		"a job that is ready at once":   {&world{}, "take and claim, start, finish succeeded"},
		"a job that waits for an image": {&world{imageDelay: time.Minute}, "take, claim, start, finish succeeded"},

		"a stale ticket":              {&world{imageDelay: time.Minute, takeErr: queue.ErrNotHeld}, "take"},
		"a claim that is refused":     {&world{claimErrs: []error{queue.ErrNotHeld}}, "take and claim"},
		"a claim that fails":          {&world{claimErrs: []error{broken}}, "take and claim, release"},
		"a claim whose reply is lost": {&world{claimErrs: []error{queue.ErrUnavailable}}, "take and claim, take and claim, start, finish succeeded"},

		"a job that no worker could stage":   {&world{stageErr: api.NewError(api.CodeUnknownUser, "no")}, "take, finish error " + string(api.CodeUnknownUser)},
		"a job that fails on a sound worker": {&world{stageErr: broken}, "take, set back"},
		"a job on a faulty worker":           {&world{stageErr: broken, machineFault: broken}, "take, release"},
		"too many jobs wait for images":      {&world{imageErr: imagecache.ErrCrowded}, "take, postpone"},

		"a sandbox that fails": {&world{runErr: broken}, "take and claim, start, finish lost sandbox_lost"},
		"a cancel":             {&world{whileRunning: func(job *Job, _ func()) { job.Cancel() }}, "take and claim, start, finish canceled"},
		"a worker that stops":  {&world{whileRunning: func(_ *Job, stop func()) { stop() }}, "take and claim, start, finish lost worker_lost"},

		"a full store":         {&world{writeErrs: full}, "take and claim, start, await room, store, finish succeeded"},
		"a store that is away": {&world{writeErrs: away}, "take and claim, start, store, finish succeeded"},
		"a cancel in a full store": {
			&world{writeErrs: full, whileFull: func(job *Job, _ func()) { job.Cancel() }}, "take and claim, start, await room, finish succeeded without output",
		},
		"a worker that stops in a full store": {
			&world{writeErrs: full, whileFull: func(_ *Job, stop func()) { stop() }}, "take and claim, start, await room, finish succeeded without output",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.world.execute(t)
				if got := strings.Join(c.world.events, ", "); got != c.want {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		})
	}
}

func (recorder) Suspend() (results.Suspended, error) {
	return results.Suspended{}, errors.New("no job of these tests is in the background")
}
