package control

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Snapshots copies the files of sessions: to keep them, or to fork new sessions from them.
type Snapshots struct {
	access    *Access
	ledger    *queue.Ledger
	admission *admission
	syncer    *sessionSyncer
	workers   Workers
	retention time.Duration
	disuse    queue.Disuse
}

// Take keeps a copy of a session's files.
func (s *Snapshots) Take(ctx context.Context, caller *Caller, sessionID string, settings api.SnapshotRequest) (*api.Snapshot, error) {
	return onSession(ctx, s.access, caller, TakeSnapshot, sessionID, func(ref queue.Ref) (*api.Snapshot, error) {
		if refusal := settings.Validate(); refusal != nil {
			return nil, refusal
		}
		session, err := liveSession(ctx, s.ledger.Sessions, ref)
		if err != nil {
			return nil, err
		}
		files, err := s.copyFiles(ctx, caller, session)
		if err != nil {
			return nil, err
		}
		id := api.NewID()
		saved, err := s.ledger.Snapshots.Save(ctx, queue.Ref{Tenant: ref.Tenant, ID: id}, *files, settings)
		if err != nil {
			return nil, explainSnapshot(id, err)
		}
		return s.present(saved), nil
	})
}

// Get returns a snapshot.
func (s *Snapshots) Get(ctx context.Context, caller *Caller, id string) (*api.Snapshot, error) {
	return s.onSnapshot(ctx, caller, GetSnapshot, id, func(ref queue.Ref) (*queue.Snapshot, error) { return s.ledger.Snapshots.Get(ctx, ref) })
}

// Update names a snapshot, or sets its lifetime from now.
func (s *Snapshots) Update(ctx context.Context, caller *Caller, id string, settings api.SnapshotRequest) (*api.Snapshot, error) {
	return s.onSnapshot(ctx, caller, UpdateSnapshot, id, func(ref queue.Ref) (*queue.Snapshot, error) {
		if refusal := settings.Validate(); refusal != nil {
			return nil, refusal
		}
		return s.ledger.Snapshots.Update(ctx, ref, settings)
	})
}

// List returns a page of the caller's snapshots, newest first. With the id of a session, it has only that one's.
func (s *Snapshots) List(ctx context.Context, caller *Caller, sessionID string, page Page) (*api.SnapshotList, error) {
	return perform(ctx, s.access, caller, ListSnapshots, nil, func() (*api.SnapshotList, error) {
		snapshots, next, err := fillPage(page, func(cursor int64, limit int) (selected []api.Snapshot, _ int64, _ error) {
			all, next, err := s.ledger.Snapshots.List(ctx, caller.Tenant(), cursor, limit)
			if err != nil {
				return nil, 0, err
			}
			for _, snapshot := range all {
				if sessionID == "" || snapshot.Session == sessionID {
					selected = append(selected, *s.present(snapshot))
				}
			}
			return selected, next, nil
		})
		return &api.SnapshotList{Snapshots: snapshots, Next: next}, err
	})
}

// Delete forgets a snapshot, and returns it.
func (s *Snapshots) Delete(ctx context.Context, caller *Caller, id string) (*api.Snapshot, error) {
	return s.onSnapshot(ctx, caller, DeleteSnapshot, id, func(ref queue.Ref) (*queue.Snapshot, error) { return s.ledger.Snapshots.Delete(ctx, ref) })
}

func (s *Snapshots) onSnapshot(ctx context.Context, caller *Caller, op Operation, id string, do func(queue.Ref) (*queue.Snapshot, error)) (*api.Snapshot, error) {
	return perform(ctx, s.access, caller, op, about("id", id), func() (*api.Snapshot, error) {
		ref, err := caller.ref(id)
		if err != nil {
			return nil, explainSnapshot(id, err)
		}
		snapshot, err := do(ref)
		if err != nil {
			return nil, explainSnapshot(id, err)
		}
		return s.present(snapshot), nil
	})
}

func (s *Snapshots) present(snapshot *queue.Snapshot) *api.Snapshot {
	info := &api.Snapshot{
		ID: snapshot.ID, Name: snapshot.Name, Session: snapshot.Session, Template: snapshot.Template, Size: snapshot.Size, CreatedAt: snapshot.CreatedAt,
	}
	if snapshot.UsedAt != nil {
		info.ExpiresAt = snapshot.UsedAt.Add(s.retention)
	} else if snapshot.ExpiresAt != nil {
		info.ExpiresAt = *snapshot.ExpiresAt
	}
	return info
}

// copyFiles returns a live session's files as they are now. A paused or hibernated session stays so.
func (s *Snapshots) copyFiles(ctx context.Context, caller *Caller, session *queue.SessionRecord) (*queue.Snapshot, error) {
	if err := s.admission.admitSnapshot(ctx, caller, sessionOrigin(session)); err != nil {
		return nil, err
	}
	files, err := s.currentFiles(ctx, session.Ref)
	if err != nil {
		return nil, err
	}
	snapshot := &queue.Snapshot{Session: session.Ref.ID, Template: session.Template(), Spec: session.Spec, Size: files.Size}
	snapshot.Spec.Snapshot = files.Digest
	return snapshot, nil
}

// currentFiles has the session's worker save them, unless the ledger's are up to date.
func (s *Snapshots) currentFiles(ctx context.Context, ref queue.Ref) (none queue.SavedFiles, _ error) {
	for moves := 0; ; moves++ {
		session, err := s.ledger.Sessions.Touch(ctx, ref)
		if err == nil {
			err = requireLive(session)
		}
		switch {
		case err != nil:
			return none, err
		case session.Hibernated() || session.Clean && session.Starting:
			return session.Files, nil
		case session.Incarnation == "":
			return none, workerrpc.Unreachable(session.Worker)
		}
		blob, err := s.workers.Snapshot(ctx, targetOf(session))
		if refusal, is := errors.AsType[*api.Error](err); !is || refusal.Code != api.CodeWorkerUnreachable || moves > 0 { // else it may have just hibernated
			return queue.SavedFiles{Digest: blob.Digest, Size: blob.Size}, err
		}
	}
}
