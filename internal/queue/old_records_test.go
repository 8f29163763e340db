//go:build linux

package queue_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
)

var oldSpec = queue.SessionSpec{Revision: "r", Snapshot: "whole"}

// storeOldRecords writes what a ledger of an earlier version had: a snapshot, and a session on the worker "w" that
// was made from it, with the TTL that all sessions then got. It returns once this release has opened the ledger.
func (r *rig) storeOldRecords(version int) (session, snapshot queue.Ref) {
	session, snapshot = queue.ParseRef("a:old"), queue.ParseRef("a:copy")
	now, expires := r.now.UnixMicro(), r.now.Add(4*time.Hour).UnixMicro()
	meta := map[string]any{
		"v": 1, "fingerprint": "", "key": "k", "template": "default", "group": group, "revision": "r", "blob": "whole", "on_idle": "pause",
		"worker": "w", "state": "active", "reason": "created", "workdir": "/work", "created": now, "expires": expires,
	}
	data := codec.MustMarshal(map[string]any{"v": 1, "session": "origin", "template": "default", "size": 7, "spec": oldSpec})
	r.must(errorOf(r.redis.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.Set(ctx, "sandq:format", version, 0)
		p.HSet(ctx, "sandq:blob:a:whole", "object", "object", "size", 7, "pins", 2)
		p.ZAdd(ctx, "sandq:blobs", redis.Z{Score: float64(now), Member: "a:whole"})
		p.SAdd(ctx, "sandq:objects", "object")
		p.HSet(ctx, "sandq:stored", "a", 7)
		p.HSet(ctx, "sandq:store", "used", 7)
		p.HSet(ctx, "sandq:object-charges", "object", "a:7")
		p.HSet(ctx, "sandq:revision-users", "r", 2)
		p.HSet(ctx, "sandq:snapshot:a:copy", "blob", "whole", "data", data, "created", now, "revision", "r")
		p.ZAdd(ctx, "sandq:snapshots", redis.Z{Score: float64(now), Member: "a:copy"})
		if version == 2 {
			meta["counted"] = true
			p.HSet(ctx, "sandq:session-counts:"+group, "a", 1)
			p.HSet(ctx, "sandq:session-time", "a", now)
			p.HSet(ctx, "sandq:blob:a:whole", "kind", "temporary", "cost", 1024)
			p.HSet(ctx, "sandq:snapshot:a:copy", "cost", 1100)
			p.HSet(ctx, "sandq:session:a:old", "cost", 1200)
			p.HSet(ctx, "sandq:record-bytes", "a", 1024+1100+1200)
		}
		p.HSet(ctx, "sandq:session:a:old", "meta", codec.MustMarshal(meta), "head", codec.MustMarshal(queue.SessionHead{}), "spec", codec.MustMarshal(oldSpec))
		p.HSet(ctx, "sandq:session-keys:a", "k", "old")
		p.ZAdd(ctx, "sandq:sessions:a", redis.Z{Score: 1, Member: "old"})
		p.Incr(ctx, "sandq:sequence")
		p.ZAdd(ctx, "sandq:live-sessions:a", redis.Z{Score: math.Inf(1), Member: "a:old"})
		p.ZAdd(ctx, "sandq:session-timers", redis.Z{Score: float64(expires), Member: "a:old"})
		p.SAdd(ctx, "sandq:hosted:w", "a:old")
		p.SAdd(ctx, "sandq:lanes", "@w")
		return nil
	})))
	upgraded, err := queue.Open(ctx, r.server.URL())
	r.must(err)
	upgraded.Close()
	r.same("the ledger's version", r.redis.Get(ctx, "sandq:format").Val(), queue.LedgerVersion)
	r.must(r.Snapshots.IndexOld(ctx))
	r.host("w", 10)
	r.audit()
	return session, snapshot
}

func TestRecordsOfEarlierLedgerVersionsStillWork(t *testing.T) {
	for name, use := range map[string]func(r *rig, session, snapshot queue.Ref){
		"the session hibernates, wakes and keeps its TTL": func(r *rig, session, _ queue.Ref) {
			r.same("the key's session", r.session("a:k", api.Lifetime{}), session)
			r.hibernate(session, "files")
			r.audit()
			r.submit("a:job", in(session))
			r.ready(session)
			r.finish(r.start("w"), api.StatusSucceeded)
			r.expectDeadlines(session, 0, 0, 4*time.Hour)
			r.firesAfter(4*time.Hour, session, api.SessionEnded, api.ReasonTTL)
		},
		"the session is lost and restored": func(r *rig, session, _ queue.Ref) {
			created := r.now
			r.pass(time.Minute)
			r.fail(session, queue.SandboxFailed)
			r.audit()
			restored, err := r.acquireRestoring(wanted("a:k", api.Lifetime{}))
			r.must(err)
			r.same("the new session", []any{restored.Spec, restored.Info().RestoredFrom}, []any{oldSpec, created})
			r.must(errorOf(r.Sessions.Delete(ctx, restored.Ref)))
		},
		"the snapshot is read, listed and named": func(r *rig, session, snapshot queue.Ref) {
			r.must(errorOf(r.Sessions.Delete(ctx, session)))
			got, err := r.Snapshots.Get(ctx, snapshot)
			r.must(err)
			r.same("the snapshot", []any{got.Session, got.Size, got.Spec, got.CreatedAt, got.UsedAt}, []any{"origin", 7, oldSpec, r.now, r.now})
			r.snapshot("a:new", api.SnapshotRequest{})
			r.must(r.Snapshots.IndexOld(ctx))
			r.must(errorOf(r.Snapshots.Update(ctx, snapshot, api.SnapshotRequest{Name: "n", TTLS: new(60.0)})))
			r.same("the list", r.snapshots("a"), "[new= copy=n]")
		},
	} {
		for version := 1; version < queue.LedgerVersion; version++ {
			t.Run(fmt.Sprint(name, " after version ", version), func(t *testing.T) {
				r := newRig(t)
				r.wire.twice = true
				session, snapshot := r.storeOldRecords(version)
				use(r, session, snapshot)
				r.audit()
				r.must(r.Workers.Deregister(ctx, "w"))
				r.events("d")
				r.expectEmpty()
			})
		}
	}
}
