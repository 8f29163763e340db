//go:build linux

package queue_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// machine makes the same random calls on a ledger and on the model.
type machine struct {
	*rig
	model model
	// incarnations has the live one of each worker.
	incarnations map[string]string
	// taken and holds are all there ever were, so most are stale.
	taken  []queue.Ticket
	holds  []queue.Hold
	serial int
}

// machineSlots is below the scripts' step, so that a worker's death is dealt with at once.
const machineSlots = 2

func TestLedgerAgreesWithItsModel(t *testing.T) {
	r := newRig(t)
	r.wire.step = machineSlots + 1
	rapid.Check(t, func(t *rapid.T) {
		r.t = t
		r.must(r.redis.FlushAll(ctx).Err())
		r.pass(0)
		m := &machine{rig: r, incarnations: map[string]string{}}
		m.model = model{clock: &r.now, jobs: map[queue.Ref]*modelJob{}, batches: map[queue.BatchRef]*modelBatch{}}
		m.register("w1")
		m.register("w2")
		// Calls that are listed more often are made more often.
		calls := []func(*rapid.T){
			m.take, m.claim, m.letGo, m.append, m.submit, m.take, m.claim, m.letGo, m.retryBatch, m.reapTimers, m.closeBatch, m.work,
			m.take, m.claim, m.restart, m.cancel, m.wait, m.takeStale, m.reapOld, m.share,
		}
		for range 60 {
			r.wire.twice = rapid.Bool().Draw(t, "twice")
			evenly(t, calls)(t)
			m.check()
		}
		m.drain()
	})
	r.t = t
}

func pick[T any](t *rapid.T, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(t, label)
}

// evenly is pick without rapid's liking for the first items.
func evenly[T any](t *rapid.T, from []T) T {
	return from[rapid.Uint32().Draw(t, "choice")*2654435761>>16%uint32(len(from))]
}

func (m *machine) next(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}

func (m *machine) register(worker string) {
	incarnation := m.next(worker + "-")
	m.must(m.Workers.Register(ctx, queue.Registration{Incarnation: incarnation, ID: worker, Group: group, Slots: machineSlots}))
	m.incarnations[worker] = incarnation
}

func (m *machine) restart(t *rapid.T) {
	worker := pick(t, "worker", "w1", "w2")
	old := m.incarnations[worker]
	if rapid.Bool().Draw(t, "says goodbye") {
		m.must(m.Workers.Deregister(ctx, old))
	}
	m.register(worker)
	m.model.bury(old)
	m.fails(errorOf(m.Workers.Heartbeat(ctx, old, queue.Condition{})), queue.ErrFenced)
}

func (m *machine) drawJob(t *rapid.T, tenant, id string) *queue.NewJob {
	job := newJob(tenant+":"+id, priority(pick(t, "priority", api.PriorityLow, api.PriorityNormal, api.PriorityHigh)), within(pick(t, "within", 0, 0, time.Second)))
	job.Idempotent, job.Fingerprint = rapid.Bool().Draw(t, "idempotent"), pick(t, "fingerprint", "p", "p", "p", "q")
	if rapid.Bool().Draw(t, "has a blob") {
		m.blob(tenant, "input")
		job.Blobs = []string{"input"}
	}
	return job
}

func (m *machine) submit(t *rapid.T) {
	job := m.drawJob(t, pick(t, "tenant", "a", "b"), pick(t, "id", "1", "2", "3", "4"))
	var want error
	if first := m.model.jobs[job.Ref]; first == nil {
		m.model.add(&modelJob{NewJob: job, ref: job.Ref})
	} else if first.Fingerprint != job.Fingerprint {
		want = queue.ErrConflict
	}
	m.fails(errorOf(m.Jobs.Submit(ctx, job)), want)
}

func (m *machine) take(t *rapid.T) {
	incarnation, tickets := m.incarnations[pick(t, "worker", "w1", "w2")], m.tickets()
	if len(tickets) > 0 && len(m.model.heldBy(incarnation)) < machineSlots {
		m.takeTicket(pick(t, "ticket", tickets...), incarnation)
	}
}

func (m *machine) takeTicket(ticket queue.Ticket, incarnation string) {
	hold, job := queue.Hold{Ref: ticket.Ref, Token: m.next("token")}, m.model.jobs[ticket.Ref]
	if job.status != api.StatusQueued || job.token != "" || job.rest.After(m.now) {
		m.t.Fatalf("there is a ticket for %+v", job)
	}
	m.taken, m.holds = append(m.taken, ticket), append(m.holds, hold)
	_, spec, err := m.Holds.Take(ctx, ticket, incarnation, hold.Token)
	if !m.model.mayStart(job) {
		m.fails(err, queue.ErrNotHeld)
		return
	}
	m.must(err)
	m.same("the spec", string(spec), string(job.Spec))
	job.worker, job.token = incarnation, hold.Token
}

func (m *machine) takeStale(t *rapid.T) {
	if len(m.taken) > 0 {
		_, _, err := m.Holds.Take(ctx, pick(t, "ticket", m.taken...), m.incarnations["w1"], m.next("token"))
		m.fails(err, queue.ErrNotHeld)
	}
}

// drawHold mostly returns a hold that is good, and its job. It may return one that never was.
func (m *machine) drawHold(t *rapid.T) (queue.Hold, *modelJob) {
	good := slices.DeleteFunc(slices.Clone(m.holds), func(hold queue.Hold) bool { return m.model.held(hold) == nil })
	if len(good) == 0 || pick(t, "stale", false, false, false, true) {
		good = append(slices.Clone(m.holds), queue.Hold{Ref: queue.ParseRef("a:1"), Token: "unknown"})
	}
	hold := pick(t, "hold", good...)
	return hold, m.model.held(hold)
}

func (m *machine) claim(t *rapid.T) {
	hold, job := m.drawHold(t)
	attempt, err := m.Holds.Claim(ctx, hold, 1)
	if job == nil || !m.model.mayStart(job) {
		m.fails(err, queue.ErrNotHeld)
		return
	}
	if job.status == api.StatusQueued {
		job.status, job.attempts = api.StatusRunning, job.attempts+1
	}
	m.must(err)
	m.same("the attempt", attempt, job.attempts)
	if attempt > 1 && !job.Idempotent {
		t.Fatalf("%s may start a second time", hold.Ref)
	}
}

func (m *machine) letGo(t *rapid.T) {
	hold, job := m.drawHold(t)
	words := []api.Status{api.StatusLost, api.StatusSucceeded, "release"}
	if job == nil {
		job = new(modelJob) // what happens to it matters to nothing
	} else if job.status == api.StatusQueued {
		words = []api.Status{api.StatusError, "setback", "release"}
	}
	var err error
	switch word := pick(t, "word", words...); word {
	case "release":
		_, err = m.Holds.Release(ctx, hold)
		if job.status == api.StatusRunning {
			job.attempts--
		}
		if m.model.requeue(job, 0); job.cancel {
			m.model.end(job, api.StatusCanceled)
		}
	case "setback":
		_, err = m.Holds.SetBack(ctx, hold, api.NewError(api.CodeSandboxFailed, "no"))
		if job.setbacks++; job.setbacks < 3 {
			m.model.requeue(job, job.setbacks)
		} else {
			m.model.end(job, api.StatusError)
		}
	case api.StatusLost:
		_, err = m.Holds.Finish(ctx, hold, word, queue.Result{})
		if job.NewJob != nil {
			m.model.lose(job)
		}
	default:
		m.outputFile(hold, "artifact")
		_, err = m.Holds.Finish(ctx, hold, word, queue.Result{Archive: &queue.Archive{Object: m.object(hold.Ref.Tenant, 9000, queue.AcceptedWork), Size: 9000}})
		m.model.end(job, word)
	}
	if m.model.jobs[hold.Ref] != nil {
		m.must(err)
	}
}

func (m *machine) refs() []queue.Ref {
	return slices.SortedFunc(maps.Keys(m.model.jobs), func(a, b queue.Ref) int { return slices.Compare([]string{a.Tenant, a.ID}, []string{b.Tenant, b.ID}) })
}

func (m *machine) cancel(t *rapid.T) {
	if refs := m.refs(); len(refs) > 0 {
		ref := pick(t, "job", refs...)
		_, _, err := m.Jobs.Cancel(ctx, ref)
		m.must(err)
		m.model.cancel(m.model.jobs[ref])
	}
}

func (m *machine) wait(t *rapid.T) { m.pass(pick(t, "time", time.Second/2, 2*time.Second)) }

func (m *machine) reapTimers(t *rapid.T) {
	m.wait(t)
	m.upkeep()
}

func (m *machine) upkeep() {
	m.must(m.Jobs.FireTimers(ctx))
	m.must(m.Tickets.Repair(ctx))
	for _, job := range m.model.jobs {
		m.model.expire(job)
	}
}

func (m *machine) reapOld(t *rapid.T) {
	m.rig.reapOld(pick(t, "time", retention/2, retention))
	m.model.forgetOld()
	m.workInModel()
}

func (m *machine) share(t *rapid.T) {
	m.must(m.Shares.Set(ctx, map[string]queue.Share{pick(t, "tenant", "a", "b"): {Weight: 2, MaxRunning: pick(t, "cap", 1, 2, 0), MaxQueued: pick(t, "quota", 1<<20, 0)}}))
}

// check compares the two, and audits the ledger.
func (m *machine) check() {
	jobs := 0
	for key, fields := range m.audit() {
		if fields["meta"] != "" {
			jobs++
			got, want := m.decode(fields["meta"]), m.model.jobs[queue.ParseRef(key[len("sandq:job:"):])]
			if want == nil || got.Status != want.status || got.Attempts != want.attempts || got.Holder != want.worker || got.Holder != "" && got.Cancel != want.cancel {
				m.t.Fatalf("%s is %+v, want %+v", key, got, want)
			}
		}
	}
	m.same("the number of jobs", jobs, len(m.model.jobs))
	for ref, b := range m.model.batches {
		if b.expired {
			m.fails(errorOf(m.Batches.Get(ctx, ref)), queue.ErrExpired)
			continue
		}
		state, tally := m.model.settle(b)
		info := m.expectBatch(ref, state, tally)
		var rested time.Time
		if info.ExpiresAt != nil {
			rested = info.ExpiresAt.Add(-retention)
		}
		m.same("batch "+ref.String(), []any{info.Round, info.Canceled, rested}, []any{b.round, b.canceled, b.rested})
	}
}

// drain checks that whatever is left gets its turn, and that nothing stays for ever.
func (m *machine) drain() {
	m.work(nil)
	for worker, old := range m.incarnations {
		m.must(m.Workers.Deregister(ctx, old))
		m.model.bury(old)
		delete(m.incarnations, worker)
	}
	m.register("w1")
	m.pass(time.Minute)
	m.upkeep()
	for tickets := m.tickets(); len(tickets) > 0; tickets = m.tickets() {
		m.takeTicket(tickets[0], m.incarnations["w1"])
		if hold := m.holds[len(m.holds)-1]; m.model.held(hold) != nil {
			m.finish(hold, api.StatusFailed)
			m.model.end(m.model.held(hold), api.StatusFailed)
		}
		m.pass(time.Second) // a slot that is kept for a tenant's next job becomes free
		m.upkeep()
		m.must(m.Tickets.Repair(ctx))
	}
	m.must(m.Workers.Deregister(ctx, m.incarnations["w1"]))
	m.expectEmpty()
}
