//go:build linux

package queue_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// acquireRestoring acquires a session as a dispatcher does: from its key's checkpoint, if the ledger asks for that.
func (r *rig) acquireRestoring(request *queue.NewSession) (*queue.SessionRecord, error) {
	r.t.Helper()
	if restore, must := errors.AsType[*queue.RestoreError](errorOf(r.Sessions.Find(ctx, request))); must {
		checkpoint, err := r.Snapshots.Get(ctx, queue.Ref{Tenant: request.Ref.Tenant, ID: restore.Checkpoint})
		r.must(err)
		request.Restores, request.Spec, request.FilesSize = checkpoint.ID, checkpoint.Spec, checkpoint.Size
	}
	return r.Sessions.Acquire(ctx, request)
}

// lostRig has a session with the key "a:k" that was lost a minute after it saved "files".
func lostRig(t *testing.T, l api.Lifetime) (_ *rig, lost queue.Ref, savedAt time.Time) {
	r, lost := sessionRig(t, l)
	r.pass(time.Minute)
	r.save(lost, queue.SaveCheckpoint, "files")
	savedAt = r.now
	r.pass(time.Minute)
	r.loseWorker("w")
	r.host("w", 100)
	r.expectSession(lost, api.SessionLost, api.ReasonWorkerLost)
	r.fails(errorOf(r.Snapshots.Get(ctx, lost)), queue.ErrNotFound) // a snapshot may have the session's id as its name
	return r, lost, savedAt
}

func (r *rig) checkpointOf(lost queue.Ref) queue.Ref {
	return queue.Ref{Tenant: lost.Tenant, ID: r.record(lost).Info().Checkpoint}
}

func TestTheKeyOfALostSessionRestoresItsCheckpoint(t *testing.T) {
	r, lost, savedAt := lostRig(t, api.Lifetime{})
	r.pass(week - time.Second)
	r.expectFiles("files", true)
	r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:late", in(lost)))), queue.ErrSessionOver)
	r.same("a request for an empty session", errorOf(r.Sessions.Acquire(ctx, wanted("a:k", api.Lifetime{}))), &queue.RestoreError{})

	history := []queue.Ref{lost}
	for _, failure := range []queue.SessionFailure{queue.StartFailed, queue.SandboxFailed, ""} {
		checkpoint := r.checkpointOf(history[0])
		session, err := r.acquireRestoring(wanted("a:k", api.Lifetime{}))
		r.must(err)
		info, replaced := session.Info(), history[0]
		r.same("the new session", []any{info.RestoredFrom, info.Replaced, session.Files}, []any{savedAt, replaced.ID, queue.SavedFiles{Digest: "files", Size: 2}})
		r.fails(errorOf(r.Snapshots.Get(ctx, checkpoint)), queue.ErrNotFound)
		history = append([]queue.Ref{session.Ref}, history...)
		if failure != "" {
			r.fail(session.Ref, failure)
		}
		r.pass(time.Minute)
		r.expectFiles("files", true)
	}
	r.ready(history[0])
	r.submit("a:first", in(history[0]))
	r.same("state_reset", r.finish(r.start("w"), api.StatusSucceeded).StateReset, true)

	var listed []queue.Ref
	for cursor, more := int64(0), true; more; more = cursor != 0 {
		page, next, err := r.Sessions.ListWithKey(ctx, "a", "k", cursor, 3)
		r.must(err)
		for _, session := range page {
			listed = append(listed, session.Ref)
		}
		cursor = next
	}
	r.same("the sessions of the key", listed, history)
}

func TestWhenAKeyStartsAfresh(t *testing.T) {
	for name, c := range map[string]struct {
		lifetime api.Lifetime
		before   func(*rig, queue.Ref, *queue.NewSession)
		kept     bool
	}{
		"the lost session is deleted": {before: func(r *rig, lost queue.Ref, _ *queue.NewSession) { r.must(errorOf(r.Sessions.Delete(ctx, lost))) }},
		"a week has passed":           {before: func(r *rig, _ queue.Ref, _ *queue.NewSession) { r.reapOld(week) }},
		"its TTL has passed":          {lifetime: lifetime(180, 0, ""), before: func(r *rig, _ queue.Ref, _ *queue.NewSession) { r.reapOld(time.Minute) }},
		"another template is wanted":  {before: func(_ *rig, _ queue.Ref, s *queue.NewSession) { s.Template = "other" }, kept: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, lost, _ := lostRig(t, c.lifetime)
			request := wanted("a:k", api.Lifetime{})
			request.Restores = r.checkpointOf(lost).ID
			c.before(r, lost, request)
			r.same("a request to restore", errorOf(r.Sessions.Acquire(ctx, request)), &queue.RestoreError{})
			request.Restores = ""
			session, err := r.acquireRestoring(request)
			r.must(err)
			r.same("the files, and whether it was restored", []any{session.Files.Digest, session.Info().RestoredFrom != nil}, []any{"", false})
			r.expectFiles("files", c.kept)
			r.same("whether the lost session shows a checkpoint", r.record(lost).Info().Checkpoint != "", c.kept)
		})
	}
}

func TestAKeyRestoresForAsLongAsItsCheckpointIsKept(t *testing.T) {
	r, lost, savedAt := lostRig(t, api.Lifetime{})
	r.must(errorOf(r.Snapshots.Update(ctx, r.checkpointOf(lost), api.SnapshotRequest{TTLS: new(4 * week.Seconds())})))
	r.reapOld(3 * week)
	session, err := r.acquireRestoring(wanted("a:k", api.Lifetime{}))
	r.must(err)
	r.same("restored_from", session.Info().RestoredFrom, savedAt)
	r.must(errorOf(r.Sessions.Delete(ctx, session.Ref)))
	r.must(r.Workers.Deregister(ctx, "w"))
	r.events("d")
	r.pass(week)
	r.expectEmpty()
}

func TestManyCheckpointsGoBeforeTheirSessionsAfterALongOutage(t *testing.T) {
	r := newRig(t)
	r.wire.step = 2
	r.host("w", 100)
	for range 5 {
		r.save(r.session("a:", api.Lifetime{}), queue.SaveCheckpoint, "files")
	}
	r.loseWorker("w")
	r.events("d")
	r.pass(2 * week)
	r.expectEmpty()
}

func TestACheckpointThatItsOwnerHasNamedOrGivenALifetimeOutlastsTheRestore(t *testing.T) {
	for _, settings := range []api.SnapshotRequest{{Name: "rescued"}, {TTLS: new(0.0)}} {
		r, lost, _ := lostRig(t, api.Lifetime{})
		checkpoint := r.checkpointOf(lost)
		r.must(errorOf(r.Snapshots.Update(ctx, checkpoint, settings)))
		session, err := r.acquireRestoring(wanted("a:k", api.Lifetime{}))
		r.must(err)
		r.same("the files", session.Files.Digest, "files")
		r.must(errorOf(r.Sessions.Delete(ctx, session.Ref)))
		r.must(errorOf(r.Snapshots.Get(ctx, checkpoint)))
		r.expectFiles("files", true)
	}
}
