package queue

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	snapshotSaveScript   = loadScript("snapshot_save")
	snapshotGetScript    = loadScript("snapshot_get")
	snapshotUpdateScript = loadScript("snapshot_update")
	snapshotListScript   = loadScript("snapshot_list")
	snapshotIndexScript  = loadScript("snapshot_index")
	snapshotDeleteScript = loadScript("snapshot_delete")
)

// Snapshot is a copy of a session's files, and all else that starting from it needs.
type Snapshot struct {
	Session  string `json:"session"`
	Template string `json:"template"`
	Size     int64  `json:"size"`
	// Spec's Snapshot names the blob.
	Spec SessionSpec `json:"spec"`

	ID        string    `json:"-"`
	Name      string    `json:"-"`
	CreatedAt time.Time `json:"-"`
	// UsedAt is when its retention last began. It is nil if the snapshot has a lifetime of its own.
	// That ends at ExpiresAt, unless this is nil too.
	UsedAt, ExpiresAt *time.Time `json:"-"`
}

type storedSnapshot struct {
	V int `json:"v"`
	Snapshot
}

// Snapshots records the copies of sessions' files. A method that finds one takes a name in place of the ref's id too.
type Snapshots struct{ client connection }

// Save records a snapshot and pins its blob. The error is ErrNotFound if that is missing.
func (s *Snapshots) Save(ctx context.Context, ref Ref, snapshot Snapshot, settings api.SnapshotRequest) (*Snapshot, error) {
	return s.runScript(ctx, snapshotSaveScript, withSettings(settings, script.Args{
		"ref":      ref.String(),
		"data":     codec.MustMarshal(storedSnapshot{FormatVersion, snapshot}),
		"digest":   snapshot.Spec.Snapshot,
		"revision": snapshot.Spec.Revision,
	}))
}

// Update applies those of the settings that are given.
func (s *Snapshots) Update(ctx context.Context, ref Ref, settings api.SnapshotRequest) (*Snapshot, error) {
	return s.runScript(ctx, snapshotUpdateScript, withSettings(settings, script.Args{"ref": ref.String()}))
}

func withSettings(settings api.SnapshotRequest, args script.Args) script.Args {
	args["name"], args["ttl_us"] = settings.Name, ""
	if settings.TTLS != nil {
		args["ttl_us"] = microseconds(*settings.TTLS)
	}
	return args
}

// Get returns a snapshot.
func (s *Snapshots) Get(ctx context.Context, ref Ref) (*Snapshot, error) {
	return s.runScript(ctx, snapshotGetScript, script.Args{"ref": ref.String(), "renew": false})
}

// Use returns a snapshot, and renews its retention.
func (s *Snapshots) Use(ctx context.Context, ref Ref) (*Snapshot, error) {
	return s.runScript(ctx, snapshotGetScript, script.Args{"ref": ref.String(), "renew": true})
}

// Delete forgets a snapshot and returns it. Jobs and sessions that were
// accepted with it pin its blob themselves.
func (s *Snapshots) Delete(ctx context.Context, ref Ref) (*Snapshot, error) {
	return s.deleteIfUsedBefore(ctx, ref, math.MaxInt64)
}

func (s *Snapshots) deleteIfUsedBefore(ctx context.Context, ref Ref, micros int64) (*Snapshot, error) {
	return s.runScript(ctx, snapshotDeleteScript, script.Args{"ref": ref.String(), "used_before": micros})
}

// List is Jobs.List for a tenant's snapshots.
func (s *Snapshots) List(ctx context.Context, tenant string, cursor int64, limit int) ([]*Snapshot, int64, error) {
	ids, next, err := newest(ctx, s.client, keys.TenantSnapshots(tenant), cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	refs := make([]any, len(ids))
	for i, id := range ids {
		refs[i] = Ref{tenant, id}.String()
	}
	replies, err := run(ctx, s.client, snapshotListScript, script.Args{"ref_list": refs}).Slice()
	snapshots := make([]*Snapshot, len(replies))
	for i := 0; i < len(replies) && err == nil; i++ {
		snapshots[i], err = decodeSnapshot(replies[i].([]any))
	}
	return snapshots, next, err
}

// IndexOld makes List return the snapshots of releases that kept no list. It is safe to repeat.
func (s *Snapshots) IndexOld(ctx context.Context) (err error) {
	for cursor := "0"; ; {
		cursor, err = run(ctx, s.client, snapshotIndexScript, script.Args{"cursor": cursor}).Text()
		if err != nil || cursor == "0" {
			return err
		}
	}
}

func (s *Snapshots) runScript(ctx context.Context, lua *script.Script, args script.Args) (*Snapshot, error) {
	reply, err := run(ctx, s.client, lua, args).Slice()
	if err != nil {
		return nil, notFound(err)
	}
	return decodeSnapshot(reply)
}

// decodeSnapshot reads the fields of snapshot_reply.
func decodeSnapshot(reply []any) (*Snapshot, error) {
	const ref, used, data, spec, blob, name, created, expires = 0, 1, 2, 3, 4, 5, 6, 7
	var stored storedSnapshot
	err := codec.Unmarshal([]byte(text(reply, data)), &stored)
	if err == nil && text(reply, spec) != "" { // a script has made this snapshot, of a session that was lost
		err = codec.Unmarshal([]byte(text(reply, spec)), &stored.Spec)
	}
	if err != nil {
		return nil, fmt.Errorf("read snapshot %s: %w", text(reply, ref), err)
	}
	s := &stored.Snapshot
	s.ID, s.Name, s.Spec.Snapshot = ParseRef(text(reply, ref)).ID, text(reply, name), text(reply, blob)
	s.CreatedAt = time.UnixMicro(integer(text(reply, created))).UTC()
	s.UsedAt, s.ExpiresAt = timeOrNil(integer(text(reply, used))), timeOrNil(integer(text(reply, expires)))
	return s, codec.CheckVersion("snapshot "+s.ID, stored.V, FormatVersion)
}
