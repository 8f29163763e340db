package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/codec"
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

// SaveSnapshot records a snapshot and pins its blob. The error is ErrNotFound if that is missing.
func (l *Ledger) SaveSnapshot(ctx context.Context, ref Ref, snapshot Snapshot) (*Snapshot, error) {
	return l.onSnapshot(ctx, ref, "save", codec.MustMarshal(storedSnapshot{FormatVersion, snapshot}), snapshot.Spec.Snapshot, snapshot.Spec.Revision)
}

// Snapshot returns a snapshot.
func (l *Ledger) Snapshot(ctx context.Context, ref Ref) (*Snapshot, error) {
	return l.onSnapshot(ctx, ref, "look")
}

// UseSnapshot returns a snapshot, and renews its retention.
func (l *Ledger) UseSnapshot(ctx context.Context, ref Ref) (*Snapshot, error) {
	return l.onSnapshot(ctx, ref, "use")
}

// DeleteSnapshot forgets a snapshot and returns it. Jobs and sessions that were
// accepted with it pin its blob themselves.
func (l *Ledger) DeleteSnapshot(ctx context.Context, ref Ref) (*Snapshot, error) {
	return l.onSnapshot(ctx, ref, "delete")
}

func (l *Ledger) onSnapshot(ctx context.Context, ref Ref, args ...any) (*Snapshot, error) {
	reply, err := l.run(ctx, snapshotScript, append([]any{ref.String()}, args...)...).Slice()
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
