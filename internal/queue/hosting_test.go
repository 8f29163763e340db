//go:build linux

package queue_test

import (
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// ready ends a session's start or wake.
func (r *rig) ready(ref queue.Ref) {
	r.t.Helper()
	r.must(errorOf(r.Hosting.MarkReady(ctx, r.record(ref).Placement(), "/work")))
}

// filesOf lists the blobs of the saved files with this digest. All saved files share a chunk.
func filesOf(digest string) []string { return []string{digest, digest + "-chunk", "shared-chunk"} }

func (r *rig) storeFiles(tenant, digest string) queue.SavedFiles {
	r.t.Helper()
	blobs := filesOf(digest)
	for _, blob := range blobs {
		if _, err := r.Blobs.Get(ctx, tenant, blob); err != nil {
			r.blobFor(tenant, blob, queue.BlobPurpose{Kind: queue.BlobTemporary})
		}
	}
	r.must(r.Blobs.Link(ctx, tenant, digest, blobs[1:]))
	return queue.SavedFiles{Digest: digest, Size: 2}
}

// save stores files, and records them as the session's worker would.
func (r *rig) save(ref queue.Ref, kind queue.SaveKind, digest string) *queue.SessionRecord {
	r.t.Helper()
	before := r.record(ref)
	after, err := r.Hosting.RecordSave(ctx, before.Placement(), queue.Save{Kind: kind, Number: before.Saves + 1, Files: r.storeFiles(ref.Tenant, digest)})
	r.must(err)
	return after
}

func (r *rig) hibernate(ref queue.Ref, digest string) {
	r.t.Helper()
	r.must(errorOf(r.Sessions.Hibernate(ctx, ref)))
	r.same("whether it is hibernated", r.save(ref, queue.SaveToHibernate, digest).Hibernated(), true)
}

func (r *rig) wake(ref queue.Ref) {
	r.t.Helper()
	r.must(errorOf(r.Sessions.Wake(ctx, ref, api.ReasonUsed)))
	r.ready(ref)
}

var errNoRoom = api.NewError(api.CodeStorageFull, "there is no room")

func (r *rig) fail(ref queue.Ref, what queue.SessionFailure) *queue.SessionRecord {
	r.t.Helper()
	session, err := r.Hosting.RecordFailure(ctx, r.record(ref).Placement(), what, errNoRoom)
	r.must(err)
	return session
}

// loseWorker ends a worker, and gives its sessions no grace.
func (r *rig) loseWorker(name string) {
	r.t.Helper()
	r.must(r.Workers.Deregister(ctx, name))
	r.must(errorOf(r.Workers.ReapSilent(ctx, 10_000*time.Hour, 0)))
}

// expectFiles sweeps, and checks whether tenant "a" has all the blobs of some saved files, or none of their own.
func (r *rig) expectFiles(digest string, kept bool) {
	r.t.Helper()
	r.reapOld(0)
	blobs, want := filesOf(digest), 0
	if !kept {
		blobs, want = blobs[:2], 2
	}
	missing, err := r.Blobs.Missing(ctx, "a", blobs)
	r.must(err)
	r.same("the missing blobs of "+digest, len(missing), want)
	r.audit()
}

func TestASaveReplacesTheFilesBeforeItAndKeepsWhatTheyShare(t *testing.T) {
	r, ref := sessionRig(t, lifetime(0, 0, ""))
	r.save(ref, queue.SaveCheckpoint, "first")
	r.same("the error", r.fail(ref, queue.CheckpointFailed).Info().Error, errNoRoom)
	r.pass(2 * retention)
	r.expectFiles("first", true)

	at := r.record(ref).Placement()
	_, err := r.Hosting.RecordSave(ctx, at, queue.Save{Kind: queue.SaveCheckpoint, Number: 2, Files: queue.SavedFiles{Digest: "gone"}})
	r.same("the refusal", err, &queue.MissingBlobError{Digest: "gone"})
	session, err := r.Hosting.RecordSave(ctx, at, queue.Save{Kind: queue.SaveCheckpoint, Number: 3, Files: r.storeFiles("a", "second"), Age: time.Second})
	r.must(err)
	r.same("the time of the files, and the error", []any{session.Info().SavedAt, session.Failure == nil}, []any{r.now.Add(-time.Second), true})
	r.expectFiles("first", true) // a fork may be about to pin them
	r.pass(time.Minute)
	r.expectFiles("first", false)
	r.expectFiles("second", true)

	r.must(errorOf(r.Sessions.Delete(ctx, ref)))
	r.expectFiles("second", false)
	r.same("the objects that were freed", r.emptyTrash(), 5)
}

func TestAReportThatComesLateChangesNothing(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	earlier := r.record(ref).Placement()
	r.hibernate(ref, "old")
	r.wake(ref)
	present := r.save(ref, queue.SaveCheckpoint, "new").Placement()
	r.must(errorOf(r.Sessions.Hibernate(ctx, ref)))
	elsewhere := queue.Placement{Ref: ref, Worker: "v", Wakes: present.Wakes}
	before, stale := r.record(ref), r.storeFiles("a", "stale")

	for at, number := range map[queue.Placement]int64{earlier: 9, elsewhere: 9, present: before.Saves} {
		r.must(errorOf(r.Hosting.RecordSave(ctx, at, queue.Save{Kind: queue.SaveToHibernate, Number: number, Files: stale})))
		r.must(errorOf(r.Hosting.RecordFailure(ctx, at, queue.StartFailed, errNoRoom)))
	}
	for _, at := range []queue.Placement{earlier, elsewhere} {
		r.must(errorOf(r.Hosting.RecordFailure(ctx, at, queue.SandboxFailed, nil)))
		r.must(errorOf(r.Hosting.RecordFailure(ctx, at, queue.HibernationFailed, errNoRoom)))
	}
	r.must(errorOf(r.Hosting.Drain(ctx, ref, "v", true)))
	r.same("the session", r.record(ref), before)
}

func TestAJobWakesASessionAndIsToldThatItsStateIsGone(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	r.hibernate(ref, "files")
	r.same("the worker", r.expectSession(ref, api.SessionHibernated, api.ReasonRequested).Worker, "")
	r.loseWorker("w")
	first, second := r.submit("a:first", in(ref)), r.submit("a:second", in(ref))
	r.tick(time.Second)
	r.expectTickets()

	r.host("v", 1)
	r.tick(time.Second)
	r.expectTickets()
	r.same("the worker and the files", []any{r.record(ref).Worker, r.record(ref).Files.Digest}, "[v files]")
	r.ready(ref)
	for _, job := range []queue.Ref{first, second} {
		r.expectTickets(job)
		r.same("state_reset", r.finish(r.start("v"), api.StatusSucceeded).StateReset, job == first)
	}
	r.same("events", r.events("d"), "[active/created hibernated/requested active/used]")
}

func TestAWakeThatFailsKeepsTheFilesAndTriesAnotherWorker(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	r.hibernate(ref, "files")
	r.host("v", 1)
	job := r.submit("a:job", in(ref))
	for _, worker := range []string{"v", "w", "v"} {
		r.expect(job, api.StatusQueued, 0)
		r.same("the worker", r.record(ref).Worker, worker)
		r.fail(ref, queue.StartFailed)
		r.audit()
		r.tick(10 * time.Second)
	}
	r.same("the job's error", r.expect(job, api.StatusError, 0).Error.Code, errNoRoom.Code)
	r.same("the session's error", r.expectSession(ref, api.SessionHibernated, api.ReasonRequested).Error, errNoRoom)

	r.must(errorOf(r.Sessions.Wake(ctx, ref, api.ReasonUsed)))
	r.loseWorker(r.record(ref).Worker)
	r.same("whether it is hibernated after losing its worker as it woke", r.record(ref).Hibernated(), true)
	r.pass(2 * retention)
	r.expectFiles("files", true)
}

func TestACallerCallsOffAnyHibernationButThatOfADrain(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	r.must(errorOf(r.Sessions.Hibernate(ctx, ref)))
	job := r.submit("a:running", in(ref))
	r.same("whether it hibernates", r.save(ref, queue.SaveToHibernate, "first").Hibernated(), false)
	r.expectTickets(job)
	running := r.start("w")

	r.must(errorOf(r.Hosting.Drain(ctx, ref, "w", false)))
	next := r.submit("a:next", in(ref), parallel)
	r.same("the jobs to kill", r.beat("w", queue.Condition{Stopping: true}).Cancels, []queue.Ref{})
	r.must(errorOf(r.Hosting.Drain(ctx, ref, "w", true)))
	r.same("the jobs to kill", r.beat("w", queue.Condition{Stopping: true}).Cancels, []queue.Ref{job})
	r.finish(running, api.StatusCanceled)
	r.expectTickets()
	r.save(ref, queue.SaveToHibernate, "second")
	r.expectSession(ref, api.SessionHibernated, api.ReasonDrained)

	r.host("v", 1)
	r.tick(0)
	r.ready(ref)
	r.expectTickets(next)
}

func TestWhatBecomesOfASessionThatItsWorkerSavedAsItStopped(t *testing.T) {
	for name, c := range map[string]struct {
		then   func(*rig, queue.Ref)
		state  api.SessionState
		reason api.SessionReason
		server api.Status
	}{
		"the worker is back": {
			func(r *rig, ref queue.Ref) {
				r.host("w", 1)
				r.ready(ref)
				r.same("the jobs that it holds", r.audit()["sandq:held:w"], "map[a:server:1]")
			},
			api.SessionActive, api.ReasonCreated, api.StatusRunning,
		},
		"the worker stays away": {
			func(r *rig, _ queue.Ref) { r.loseWorker("w") },
			api.SessionHibernated, api.ReasonDrained, api.StatusLost,
		},
		"the worker is back without the sandbox": {
			func(r *rig, ref queue.Ref) {
				r.host("w", 1)
				r.fail(ref, queue.SandboxFailed)
				r.must(errorOf(r.Holds.EndOrphans(ctx, "w", func(string) bool { return false })))
			},
			api.SessionHibernated, api.ReasonDrained, api.StatusLost,
		},
		"the worker serves it again and is lost": {
			func(r *rig, ref queue.Ref) {
				r.host("w", 1)
				r.ready(ref)
				r.loseWorker("w")
			},
			api.SessionLost, api.ReasonWorkerLost, api.StatusLost,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, ref := sessionRig(t, api.Lifetime{})
			server := r.submit("a:server", in(ref), background)
			hold := r.start("w")
			r.save(ref, queue.SaveForStop, "files")
			r.must(r.Holds.Detach(ctx, hold, "w"))
			r.must(r.Workers.Deregister(ctx, "w"))
			r.audit()
			c.then(r, ref)
			r.expectSession(ref, c.state, c.reason)
			r.expect(server, c.server, 1)
			r.pass(2 * retention)
			r.expectFiles("files", true)
		})
	}
}
