package queue

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	snapshotSaveScript   = loadScript("snapshot_save")
	snapshotGetScript    = loadScript("snapshot_get")
	snapshotDeleteScript = loadScript("snapshot_delete")
)

// Snapshot is a copy of a session's files, and all else that starting from it needs.
type Snapshot struct {
	Session  string `json:"session"`
	Template string `json:"template"`
	Size     int64  `json:"size"`
	// Spec's Snapshot names the blob.
	Spec SessionSpec `json:"spec"`

	CreatedAt time.Time `json:"-"`
	// UsedAt is when its retention last began.
	UsedAt time.Time `json:"-"`
}

type storedSnapshot struct {
	V int `json:"v"`
	Snapshot
}

// Snapshots records the copies of sessions' files.
type Snapshots struct{ client connection }

// Save records a snapshot and pins its blob. The error is ErrNotFound if that is missing.
func (s *Snapshots) Save(ctx context.Context, ref Ref, snapshot Snapshot) (*Snapshot, error) {
	return s.runScript(ctx, ref, snapshotSaveScript, script.Args{
		"ref":      ref.String(),
		"data":     codec.MustMarshal(storedSnapshot{FormatVersion, snapshot}),
		"digest":   snapshot.Spec.Snapshot,
		"revision": snapshot.Spec.Revision,
	})
}

// Get returns a snapshot.
func (s *Snapshots) Get(ctx context.Context, ref Ref) (*Snapshot, error) {
	return s.runScript(ctx, ref, snapshotGetScript, script.Args{"ref": ref.String(), "renew": false})
}

// Use returns a snapshot, and renews its retention.
func (s *Snapshots) Use(ctx context.Context, ref Ref) (*Snapshot, error) {
	return s.runScript(ctx, ref, snapshotGetScript, script.Args{"ref": ref.String(), "renew": true})
}

// Delete forgets a snapshot and returns it. Jobs and sessions that were
// accepted with it pin its blob themselves.
func (s *Snapshots) Delete(ctx context.Context, ref Ref) (*Snapshot, error) {
	return s.deleteIfUsedBefore(ctx, ref, math.MaxInt64)
}

func (s *Snapshots) deleteIfUsedBefore(ctx context.Context, ref Ref, micros int64) (*Snapshot, error) {
	return s.runScript(ctx, ref, snapshotDeleteScript, script.Args{"ref": ref.String(), "used_before": micros})
}

func (s *Snapshots) runScript(ctx context.Context, ref Ref, lua *script.Script, args script.Args) (*Snapshot, error) {
	reply, err := run(ctx, s.client, lua, args).Slice()
	if err != nil {
		return nil, notFound(err)
	}
	var stored storedSnapshot
	if err := codec.Unmarshal([]byte(text(reply, 0)), &stored); err != nil {
		return nil, fmt.Errorf("read snapshot %s: %w", ref, err)
	}
	stored.CreatedAt, stored.UsedAt = time.UnixMicro(integer(text(reply, 1))).UTC(), time.UnixMicro(integer(text(reply, 2))).UTC()
	return &stored.Snapshot, codec.CheckVersion("snapshot "+ref.ID, stored.V, FormatVersion)
}
