//go:build linux

package queue_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// Whatever is done to sessions, the ledger stays consistent, a session's jobs start in the order of
// their acceptance, and none waits for ever. Its last saved files stay until it is deleted or a
// lifetime that it shows runs out, and in the end nothing is left.
func TestSessionsKeepTheirInvariants(t *testing.T) {
	r := newRig(t)
	rapid.Check(t, func(t *rapid.T) {
		r.t = t
		r.must(r.redis.FlushAll(ctx).Err())
		r.pass(0)
		m := &sessionMachine{rig: r, started: map[string]string{}, snapshots: map[queue.Ref]promisedFiles{}}
		m.host("w", 1)
		m.host("v", 1)
		m.acquire(t)
		m.ready(m.sessions[0].ref)
		m.check()
		// Calls that are listed more often are made more often.
		calls := []func(*rapid.T){
			m.serve, m.submit, m.start, m.change, m.serve, m.finish, m.acquire, m.wait, m.leave, m.serve, m.submit,
			m.start, m.restart, m.checkpoint, m.acquire, m.snapshot, m.leave, m.serve, m.reportLate, m.end, m.wait,
		}
		for range 30 {
			r.wire.twice = rapid.Bool().Draw(t, "twice")
			evenly(t, calls)(t)
			m.check()
		}
		m.drain(t)
	})
	r.t = t
}

// sessionMachine plays the callers and the workers of one tenant's sessions.
type sessionMachine struct {
	*rig
	sessions []*modelSession
	// snapshots has those that must exist, checkpoints included.
	snapshots map[queue.Ref]promisedFiles
	// placements has all there ever were, so most are stale.
	placements []queue.Placement
	holds      []queue.Hold
	serial     int
	// started has the job that last had its first start, by session. Parallel jobs do not count.
	started map[string]string
}

func (m *sessionMachine) unless(err error, allowed ...error) {
	m.t.Helper()
	if !slices.ContainsFunc(allowed, func(target error) bool { return errors.Is(err, target) }) {
		m.must(err)
	}
}

// unlessFull allows the refusals of a request for a place.
func (m *sessionMachine) unlessFull(err error) {
	m.t.Helper()
	if _, evicting := errors.AsType[*queue.EvictingError](err); !evicting {
		m.unless(err, queue.ErrSessionsFull, queue.ErrSessionShare)
	}
}

func (m *sessionMachine) next(prefix string) string {
	m.serial++
	return fmt.Sprintf("%s%03d", prefix, m.serial)
}

// draw returns a session that passes a test, or nil.
func (m *sessionMachine) draw(t *rapid.T, passes func(*queue.SessionRecord) bool) *modelSession {
	some := slices.DeleteFunc(slices.Clone(m.sessions), func(s *modelSession) bool { return !passes(s.last) })
	if len(some) == 0 {
		return nil
	}
	return evenly(t, some)
}

func isLive(s *queue.SessionRecord) bool { return !s.State().Final() }

func isHosted(s *queue.SessionRecord) bool { return isLive(s) && !s.Hibernated() }

func isServed(s *queue.SessionRecord) bool { return isHosted(s) && !s.Starting && !s.Clean }

// drawMostlyLive returns any session if none is live.
func (m *sessionMachine) drawMostlyLive(t *rapid.T) *modelSession {
	if s := m.draw(t, isLive); s != nil {
		return s
	}
	return evenly(t, m.sessions)
}

func (m *sessionMachine) acquire(t *rapid.T) {
	request := wanted(evenly(t, []string{"a:1", "a:2", "a:3"}), evenly(t, []api.Lifetime{
		{}, {}, lifetime(50, 2, api.OnIdlePause), lifetime(0, 2, api.OnIdleKill), {IdleTimeoutS: new(2.0), OnIdle: api.OnIdleHibernate},
	}))
	request.Disuse = queue.Disuse{HibernateAfter: 10 * time.Second, Keep: time.Minute}
	session, err := m.acquireRestoring(request)
	if m.unlessFull(err); err == nil && session.Ref == request.Ref {
		m.add(session)
	}
}

func (m *sessionMachine) change(t *rapid.T) {
	ref := m.drawMostlyLive(t).ref
	err := evenly(t, []func() error{
		func() error { return errorOf(m.Sessions.Release(ctx, ref)) },
		func() error { return errorOf(m.Sessions.Pause(ctx, ref)) },
		func() error {
			return errorOf(m.Sessions.Wake(ctx, ref, pick(t, "reason", api.ReasonUsed, api.ReasonRequested)))
		},
		func() error { return errorOf(m.Sessions.Touch(ctx, ref)) },
		func() error {
			onIdle := pick(t, "on idle", "", api.OnIdleHibernate, api.OnIdlePause, api.OnIdleKill)
			return errorOf(m.Sessions.SetLifetime(ctx, ref, api.Lifetime{IdleTimeoutS: new(pick(t, "idle", 0, 1.0)), OnIdle: onIdle}))
		},
	})()
	if !errors.Is(err, queue.ErrSessionBusy) {
		m.unlessFull(err)
	}
}

// leave makes a session hibernate, or lets it be evicted.
func (m *sessionMachine) leave(t *rapid.T) {
	s := m.drawMostlyLive(t)
	m.unless(evenly(t, []func() error{
		func() error { return errorOf(m.Sessions.Hibernate(ctx, s.ref)) },
		func() error { return errorOf(m.Sessions.Release(ctx, s.ref)) },
		func() error {
			return errorOf(m.Hosting.Drain(ctx, s.ref, s.last.Worker, rapid.Bool().Draw(t, "cancel jobs")))
		},
	})(), queue.ErrSessionBusy)
}

func (m *sessionMachine) end(t *rapid.T) {
	if s := m.draw(t, isHosted); s != nil && rapid.Bool().Draw(t, "loses its sandbox") {
		s.loseSandbox(api.ReasonSandboxLost)
		m.fail(s.ref, queue.SandboxFailed)
		return
	}
	m.delete(evenly(t, m.sessions))
}

func (m *sessionMachine) delete(s *modelSession) {
	s.mayEnd = api.ReasonDeleted
	delete(m.snapshots, s.ref)
	m.must(errorOf(m.Sessions.Delete(ctx, s.ref)))
}

// serve does what the ledger wants of a worker for one session, and may fail at it.
func (m *sessionMachine) serve(t *rapid.T) {
	s := m.draw(t, func(s *queue.SessionRecord) bool { return isHosted(s) && (s.Starting || s.Clean || s.Leaving != "") })
	if s != nil {
		m.serveSession(s, evenly(t, []bool{false, false, false, true}))
	}
}

func (m *sessionMachine) serveSession(s *modelSession, fails bool) {
	switch {
	case s.last.Starting && fails:
		if s.last.Wakes == 0 {
			s.mayEnd = api.ReasonStartFailed
		}
		m.fail(s.ref, queue.StartFailed)
	case s.last.Starting || s.last.Clean:
		s.allSaved = false
		m.ready(s.ref)
	case s.last.Leaving != "" && fails:
		m.fail(s.ref, queue.HibernationFailed)
	case s.last.Leaving != "":
		m.saveNewFiles(s, queue.SaveToHibernate)
	}
}

func (m *sessionMachine) saveNewFiles(s *modelSession, kind queue.SaveKind) {
	s.files, s.allSaved = m.next("files"), kind != queue.SaveCheckpoint
	m.save(s.ref, kind, s.files)
}

func (m *sessionMachine) checkpoint(t *rapid.T) {
	if s := m.draw(t, isServed); s != nil && pick(t, "fails", false, false, true) {
		m.fail(s.ref, queue.CheckpointFailed)
	} else if s != nil {
		m.saveNewFiles(s, queue.SaveCheckpoint)
	}
}

// reportLate speaks for a sandbox that its session no longer has.
func (m *sessionMachine) reportLate(t *rapid.T) {
	at := evenly(t, m.placements)
	if present := m.record(at.Ref); isHosted(present) && present.Placement() == at {
		return
	}
	m.must(errorOf(m.Hosting.RecordSave(ctx, at, queue.Save{Kind: queue.SaveToHibernate, Number: 1000, Files: m.storeFiles("a", "late")})))
	m.must(errorOf(m.Hosting.RecordFailure(ctx, at, pick(t, "failure", queue.SandboxFailed, queue.StartFailed), errNoRoom)))
	m.must(errorOf(m.Hosting.MarkReady(ctx, at, "/")))
}

func (m *sessionMachine) snapshot(t *rapid.T) {
	s := m.draw(t, func(s *queue.SessionRecord) bool { return isLive(s) && s.Files.Digest != "" })
	if s == nil {
		return
	}
	ref, ttl := queue.Ref{Tenant: "a", ID: m.next("snapshot")}, pick(t, "ttl", 30*time.Second, retention)
	settings := api.SnapshotRequest{Name: pick(t, "name", "", "n")}
	if ttl != retention {
		settings.TTLS = new(ttl.Seconds())
	}
	m.must(errorOf(m.Snapshots.Save(ctx, ref, queue.Snapshot{Spec: queue.SessionSpec{Snapshot: s.files, Revision: "r"}}, settings)))
	m.snapshots[ref] = promisedFiles{id: ref.ID, digest: s.files, until: m.now.Add(ttl)}
}

func (m *sessionMachine) submit(t *rapid.T) {
	job := newJob(m.next("a:"), in(m.drawMostlyLive(t).ref), within(pick(t, "within", 0, 0, time.Second)))
	job.Background, job.Idempotent = rapid.Bool().Draw(t, "background"), rapid.Bool().Draw(t, "idempotent")
	job.Parallel = pick(t, "parallel", false, false, true)
	m.unless(errorOf(m.Jobs.Submit(ctx, job)), queue.ErrSessionOver)
}

func (m *sessionMachine) storedJob(ref queue.Ref) storedJob {
	return m.decode(m.redis.HGet(ctx, "sandq:job:"+ref.String(), "meta").Val())
}

func (m *sessionMachine) start(t *rapid.T) {
	tickets := m.tickets()
	if len(tickets) == 0 {
		return
	}
	ticket := pick(t, "ticket", tickets...)
	job, hold := m.storedJob(ticket.Ref), queue.Hold{Ref: ticket.Ref, Token: api.NewID()}
	_, _, err := m.Holds.Take(ctx, ticket, job.Lane[1:], hold.Token)
	m.must(err)
	attempt, err := m.Holds.Claim(ctx, hold, 1)
	m.must(err)
	m.holds = append(m.holds, hold)
	if attempt == 1 && !job.Parallel {
		if last := m.started[job.Session]; last >= hold.Ref.ID {
			t.Fatalf("job %s starts after job %s", hold.Ref.ID, last)
		}
		m.started[job.Session] = hold.Ref.ID
	}
}

func (m *sessionMachine) finish(*rapid.T) {
	if last := len(m.holds) - 1; last >= 0 {
		m.rig.finish(m.holds[last], api.StatusSucceeded)
		m.holds = m.holds[:last]
	}
}

func (m *sessionMachine) wait(t *rapid.T) {
	m.upkeep(evenly(t, []time.Duration{time.Second, time.Second, 2 * time.Second, 10 * time.Second, 40 * time.Second}))
}

func (m *sessionMachine) upkeep(after time.Duration) {
	m.tick(after)
	m.must(m.Jobs.FireTimers(ctx))
	m.must(m.Retention.Sweep(ctx, retention))
}

// restart stops or kills a worker, which comes back within the grace or after it.
func (m *sessionMachine) restart(t *rapid.T) {
	worker, stops, late := pick(t, "worker", "w", "v"), rapid.Bool().Draw(t, "stops"), rapid.Bool().Draw(t, "late")
	for _, s := range m.sessions {
		if stops && isServed(s.last) && s.last.Worker == worker {
			m.saveNewFiles(s, queue.SaveForStop)
		}
		if late && isHosted(s.last) && s.last.Worker == worker {
			s.loseSandbox(api.ReasonWorkerLost)
		}
	}
	for _, hold := range m.holds {
		if stops && m.storedJob(hold.Ref).Background {
			m.must(m.Holds.Detach(ctx, hold, worker))
		}
	}
	m.must(m.Workers.Deregister(ctx, worker))
	m.audit()
	if late {
		m.loseWorker(worker)
	}
	m.host(worker, 1)
}

// drain checks that every job gets its turn once there is room, and that nothing stays for ever.
func (m *sessionMachine) drain(t *rapid.T) {
	for _, worker := range []string{"w", "v"} {
		m.must(m.Workers.Deregister(ctx, worker))
		m.host(worker, 10)
	}
	m.check()
	for round := 0; m.redis.Exists(ctx, "sandq:count:queued").Val() != 0; round++ {
		if round == 5 {
			t.Fatalf("jobs still wait")
		}
		m.upkeep(2 * time.Second) // the longest back-off
		m.check()
		for _, s := range m.sessions {
			if isHosted(s.last) {
				m.serveSession(s, false)
			}
		}
		for ; len(m.tickets()) > 0; m.finish(t) {
			m.start(t)
		}
		m.check()
	}
	for len(m.holds) > 0 {
		m.finish(t)
	}
	for _, s := range m.sessions {
		m.delete(s)
	}
	m.check()
	m.must(m.Workers.Deregister(ctx, "w"))
	m.must(m.Workers.Deregister(ctx, "v"))
	m.events("d")
	m.expectEmpty()
}
