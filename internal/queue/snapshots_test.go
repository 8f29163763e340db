//go:build linux

package queue_test

import (
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

func TestSnapshotPinsItsBlobUntilItsLastUseIsOld(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w", 1)
	ref, snapshot := queue.ParseRef("a:s"), queue.Snapshot{Template: "default", Spec: queue.SessionSpec{Snapshot: "files", User: "7"}}
	r.fails(errorOf(r.Snapshots.Save(ctx, ref, snapshot, api.SnapshotRequest{})), queue.ErrNotFound)
	r.blob("a", "files")
	r.must(errorOf(r.Snapshots.Save(ctx, ref, snapshot, api.SnapshotRequest{})))
	r.reapOld(retention - time.Second)
	used, err := r.Snapshots.Use(ctx, ref)
	r.must(err)
	r.same("the snapshot", []any{used.Spec, used.UsedAt}, []any{snapshot.Spec, r.now})
	r.reapOld(retention - time.Second)
	r.must(errorOf(r.Snapshots.Get(ctx, ref)))
	fork := wanted("a:fork", api.Lifetime{})
	fork.Spec = used.Spec
	r.must(errorOf(r.Sessions.Acquire(ctx, fork)))
	r.audit()
	r.reapOld(time.Second)
	r.fails(errorOf(r.Snapshots.Get(ctx, ref)), queue.ErrNotFound)
	r.same("the blob is kept for the session", r.audit()["sandq:blob:a:files"]["pins"], 1)
	r.must(errorOf(r.Sessions.Delete(ctx, fork.Ref)))
	r.must(r.Workers.Deregister(ctx, "w"))
	r.events("d")
	r.expectEmpty()
}

// snapshot takes a name such as "tenant:id", which is also the digest of its files.
func (r *rig) snapshot(name string, settings api.SnapshotRequest) queue.Ref {
	r.t.Helper()
	ref := queue.ParseRef(name)
	files := r.storeFiles(ref.Tenant, ref.ID)
	r.must(errorOf(r.Snapshots.Save(ctx, ref, queue.Snapshot{Size: files.Size, Spec: queue.SessionSpec{Snapshot: files.Digest, Revision: "r"}}, settings)))
	return ref
}

// snapshots lists a tenant's as "id=name", in pages of two.
func (r *rig) snapshots(tenant string) (listed []string) {
	r.t.Helper()
	for cursor, more := int64(0), true; more; more = cursor != 0 {
		page, next, err := r.Snapshots.List(ctx, tenant, cursor, 2)
		r.must(err)
		for _, snapshot := range page {
			listed = append(listed, snapshot.ID+"="+snapshot.Name)
		}
		cursor = next
	}
	return listed
}

func TestANameBelongsToOneSnapshotOfATenant(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.same("the list", r.snapshots("a"), "[]")
	byName := queue.ParseRef("a:base")
	first := r.snapshot("a:1", api.SnapshotRequest{Name: "base"})
	r.snapshot("a:2", api.SnapshotRequest{})
	r.snapshot("a:3", api.SnapshotRequest{Name: "base"})
	r.snapshot("b:4", api.SnapshotRequest{Name: "base"})
	r.same("the list of snapshots that were made in the same instant", r.snapshots("a"), "[3=base 2= 1=]")
	found, err := r.Snapshots.Use(ctx, byName)
	r.must(err)
	r.same("the one with the name", found.ID, "3")

	r.wire.twice = false // the name is gone after the first call
	r.must(errorOf(r.Snapshots.Update(ctx, byName, api.SnapshotRequest{Name: "other"})))
	r.fails(errorOf(r.Snapshots.Get(ctx, byName)), queue.ErrNotFound)
	r.fails(errorOf(r.Snapshots.Update(ctx, byName, api.SnapshotRequest{Name: "none"})), queue.ErrNotFound)
	r.must(errorOf(r.Snapshots.Update(ctx, first, api.SnapshotRequest{Name: "base"})))
	r.same("the list", r.snapshots("a"), "[3=other 2= 1=base]")
	r.must(errorOf(r.Snapshots.Delete(ctx, byName)))
	r.expectFiles("1", false)
	r.expectFiles("2", true)
	r.same("the lists", []any{r.snapshots("a"), r.snapshots("b")}, "[[3=other 2=] [4=base]]")
	r.expectEmpty()
}

func TestASnapshotsOwnLifetimeReplacesTheRetention(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	ttl := func(d time.Duration) api.SnapshotRequest { return api.SnapshotRequest{TTLS: new(d.Seconds())} }
	r.snapshot("a:usual", api.SnapshotRequest{})
	short, forever := r.snapshot("a:short", ttl(time.Minute)), r.snapshot("a:forever", ttl(0))
	long := r.snapshot("a:long", api.SnapshotRequest{})
	r.reapOld(time.Minute - time.Second)
	r.must(errorOf(r.Snapshots.Use(ctx, short)))
	r.must(errorOf(r.Snapshots.Update(ctx, long, ttl(week))))
	named, err := r.Snapshots.Update(ctx, long, api.SnapshotRequest{Name: "n"})
	r.must(err)
	r.same("the times", []any{named.ExpiresAt, named.UsedAt == nil}, []any{r.now.Add(week), true})

	for _, step := range []struct {
		after time.Duration
		left  string
	}{
		{time.Second, "[long=n forever= usual=]"},
		{week - 2*time.Second, "[long=n forever=]"},
		{time.Second, "[forever=]"},
		{100 * week, "[forever=]"},
	} {
		r.reapOld(step.after)
		r.same("the snapshots", r.snapshots("a"), step.left)
	}
	r.expectFiles("forever", true)
	r.must(errorOf(r.Snapshots.Update(ctx, forever, ttl(time.Second))))
	r.expectEmpty()
}

func TestAbandonFreesOnlyThePartsThatNothingPins(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.snapshot("a:kept", api.SnapshotRequest{})
	r.storeFiles("a", "unused")
	r.same("a link to a blob that is gone", r.Blobs.Link(ctx, "a", "unused-chunk", []string{"kept", "gone"}), &queue.MissingBlobError{Digest: "gone"})
	r.fails(errorOf(r.Blobs.Delete(ctx, "a", "unused-chunk")), queue.ErrInUse)
	r.expectFiles("unused", true)
	r.must(r.Blobs.Abandon(ctx, "a", append(filesOf("unused"), filesOf("kept")...)))
	r.expectFiles("unused", false)
	r.expectFiles("kept", true)
}
