//go:build linux

package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	group     = "g"
	retention = time.Hour
	expiry    = queue.DefaultWorkerExpiry
)

var ctx = context.Background()

// failer is what *testing.T and *rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig is a ledger on a Redis of its own, with a clock that only the test moves.
type rig struct {
	*queue.Ledger
	t      failer
	server *testenv.Redis
	redis  *redis.Client
	wire   *wire
	now    time.Time
}

// newRig checks the ledger's invariants when the test ends.
func newRig(t *testing.T) *rig {
	r := connect(t, "appendonly no")
	r.AddHook(r.wire)
	r.pass(0)
	t.Cleanup(func() { r.audit() })
	return r
}

// connect returns a rig whose scripts run as they are, by Redis's own clock.
func connect(t testing.TB, settings ...string) *rig {
	r := &rig{t: t, server: testenv.StartRedis(t, settings...), wire: new(wire), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	var err error
	r.Ledger, err = queue.Open(ctx, r.server.URL())
	r.must(err)
	r.redis = redis.NewClient(&redis.Options{Addr: r.server.Addr(), Password: r.server.Password})
	t.Cleanup(func() {
		r.Close()
		_ = r.redis.Close()
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	r.fails(err, nil)
}

func (r *rig) fails(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

// same compares two values by how they print.
func (r *rig) same(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (r *rig) pass(d time.Duration) {
	r.now = r.now.Add(d)
	r.must(r.redis.Set(ctx, clockKey, r.now.UnixMicro(), 0).Err())
}

// worker registers an incarnation that is named like its worker.
func (r *rig) worker(name string, slots int) {
	r.must(r.Workers.Register(ctx, queue.Registration{Incarnation: name, ID: name, Group: group, Slots: slots}))
}

type option func(*queue.NewJob)

func idempotent(job *queue.NewJob) { job.Idempotent = true }

func priority(p api.Priority) option { return func(job *queue.NewJob) { job.Priority = p } }

func within(d time.Duration) option { return func(job *queue.NewJob) { job.StartWithin = d } }

func needs(digests ...string) option { return func(job *queue.NewJob) { job.Blobs = digests } }

// newJob takes a name such as "tenant:id".
func newJob(name string, options ...option) *queue.NewJob {
	job := &queue.NewJob{Ref: queue.ParseRef(name), Fingerprint: "print", Group: group, Revision: "r", Spec: []byte("spec of " + name)}
	for _, apply := range options {
		apply(job)
	}
	return job
}

func (r *rig) submit(name string, options ...option) queue.Ref {
	r.t.Helper()
	record, err := r.Jobs.Submit(ctx, newJob(name, options...))
	r.must(err)
	return record.Ref
}

func newRows(from, to int, options ...option) (rows []queue.NewRow) {
	for line := from; line <= to; line++ {
		job := newJob(fmt.Sprint("line ", line), append([]option{priority(api.PriorityLow)}, options...)...)
		rows = append(rows, queue.NewRow{Line: int64(line), Job: job})
	}
	return rows
}

// batch makes an open batch with a name such as "tenant:id".
func (r *rig) batch(name string, rows int, options ...option) queue.BatchRef {
	r.t.Helper()
	ref := queue.BatchRef(queue.ParseRef(name))
	r.must(r.Batches.Create(ctx, ref, "print", queue.BatchHead{}))
	r.must(r.Rows.Append(ctx, ref, newRows(1, rows, options...)))
	return ref
}

func (r *rig) blob(tenant, digest string) {
	r.blobFor(tenant, digest, queue.BlobPurpose{Kind: queue.BlobUpload})
}

func (r *rig) outputFile(hold queue.Hold, digest string) {
	r.blobFor(hold.Ref.Tenant, digest, queue.BlobPurpose{Kind: queue.BlobOutput, Hold: hold})
}

func (r *rig) blobFor(tenant, digest string, purpose queue.BlobPurpose) {
	r.t.Helper()
	r.must(r.Blobs.Commit(ctx, tenant, digest, queue.Blob{Object: r.object(tenant, 1, queue.AcceptedWork), Size: 1}, "", purpose))
}

// object begins one, and returns its name.
func (r *rig) object(tenant string, size int64, urgency queue.Urgency) string {
	r.t.Helper()
	name := api.NewID()
	r.must(r.Objects.Begin(ctx, tenant, name, size, urgency))
	return name
}

// emptyTrash returns how many objects it has forgotten.
func (r *rig) emptyTrash() (count int) {
	r.t.Helper()
	twice := r.wire.twice
	defer func() { r.wire.twice = twice }()
	for r.wire.twice = false; ; {
		objects, err := r.Objects.LeaseTrash(ctx)
		if r.must(err); len(objects) == 0 {
			return count
		}
		r.must(r.Objects.Forget(ctx, objects))
		count += len(objects)
	}
}

// tickets returns those that are out, the high ones first, and else oldest first.
// Of the tickets in sessions it has those of the workers "w" and "v".
func (r *rig) tickets() (tickets []queue.Ticket) {
	for _, lane := range []string{group + ".high", group + ".normal", "@w", "@v"} {
		from := len(tickets)
		for _, name := range r.redis.ZRange(ctx, "sandq:ticketed:"+lane, 0, -1).Val() {
			job := r.decode(r.redis.HGet(ctx, "sandq:job:"+name, "meta").Val())
			tickets = append(tickets, queue.Ticket{Ref: queue.ParseRef(name), Number: job.Ticket, High: lane == group+".high"})
		}
		slices.SortFunc(tickets[from:], func(a, b queue.Ticket) int { return int(a.Number - b.Number) })
	}
	return tickets
}

// take gives a worker the job of the next ticket.
func (r *rig) take(worker string) queue.Hold {
	r.t.Helper()
	tickets := r.tickets()
	if len(tickets) == 0 {
		r.t.Fatalf("no job has a ticket")
	}
	hold := queue.Hold{Ref: tickets[0].Ref, Token: api.NewID()}
	_, _, err := r.Holds.Take(ctx, tickets[0], worker, hold.Token)
	r.must(err)
	return hold
}

func (r *rig) start(worker string) queue.Hold {
	r.t.Helper()
	hold := r.take(worker)
	r.must(errorOf(r.Holds.Claim(ctx, hold, 1)))
	return hold
}

func (r *rig) finish(hold queue.Hold, status api.Status) api.JobInfo {
	r.t.Helper()
	record, err := r.Holds.Finish(ctx, hold, status, queue.Result{})
	r.must(err)
	return record.Info()
}

// expect checks a job's status and number of attempts, and returns it.
func (r *rig) expect(ref queue.Ref, status api.Status, attempts int) api.JobInfo {
	r.t.Helper()
	record, err := r.Jobs.Get(ctx, ref)
	r.must(err)
	r.same(ref.String(), []any{record.Status(), record.Attempts()}, []any{status, attempts})
	return record.Info()
}

type counts = map[api.Status]int64

func (r *rig) expectBatch(ref queue.BatchRef, state api.BatchState, want counts) api.Batch {
	r.t.Helper()
	batch, err := r.Batches.Get(ctx, ref)
	r.must(err)
	info, got := batch.Info(retention), counts{}
	for status, n := range info.Counts {
		if n != 0 {
			got[status] = n
		}
	}
	r.same("batch "+ref.String(), []any{info.State, got}, []any{state, want})
	return info
}

func noNudge(string) {}

// reapOld lets time pass, and forgets what is then too old.
func (r *rig) reapOld(after time.Duration) {
	r.t.Helper()
	r.pass(after)
	r.must(r.Retention.Sweep(ctx, retention))
	r.must(r.Batches.CompletePendingWork(ctx, noNudge))
}
