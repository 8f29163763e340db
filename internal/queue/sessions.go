package queue

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	sessionAcquireScript     = loadScript("session_acquire")
	sessionGetScript         = loadScript("session_get")
	sessionReadyScript       = loadScript("session_ready")
	sessionReleaseScript     = loadScript("session_release")
	sessionPauseScript       = loadScript("session_pause")
	sessionResumeScript      = loadScript("session_resume")
	sessionWakeScript        = loadScript("session_wake")
	sessionSetLifetimeScript = loadScript("session_set_lifetime")
	sessionEndScript         = loadScript("session_end")
)

const (
	// DefaultSessionGrace is how long sessions wait for their worker to come back.
	DefaultSessionGrace = 30 * time.Second
	// MaxSessionJobs bounds a session's jobs that are not final.
	MaxSessionJobs = 256
)

var (
	// ErrKeyTaken means that a key's live session is not one that was asked for.
	ErrKeyTaken = errors.New("the key belongs to a different session")
	// ErrSessionsFull means that no worker has room for a session, or one that is parked.
	ErrSessionsFull = errors.New("no worker has room for a session")
	// ErrUnserved means that no worker of a group takes sessions.
	ErrUnserved = errors.New("no worker takes sessions")
	// ErrSessionBusy means that a session has too many jobs for what was asked.
	ErrSessionBusy = errors.New("the session is busy")
	// ErrSessionOver means that a job's session has ended, or is not known.
	ErrSessionOver = errors.New("the session is not live")
)

// NewSession is a validated request for a session.
type NewSession struct {
	// Ref is the session's if it is new. Fingerprint is equal for equal requests.
	Ref         Ref
	Fingerprint string
	Key         string
	// Exclusive refuses the key's live session instead of returning it.
	Exclusive bool
	// Template, and the spec's Image, must be those of the key's live session
	// unless they are empty.
	Template, Group string
	Lifetime        api.Lifetime
	Head            SessionHead
	Spec            SessionSpec
}

// Bytes returns about how much of the session is the caller's own.
func (s *NewSession) Bytes() int {
	return 2*len(s.Key) + len(codec.MustMarshal(s.Head)) + len(codec.MustMarshal(s.Spec))
}

// microseconds keeps a time above 0 from becoming 0, which is never.
func microseconds(seconds float64) int64 {
	if seconds == 0 {
		return 0
	}
	return max(api.Seconds(seconds).Microseconds(), 1)
}

// AcquireSession returns the session with the request's id, whatever its state,
// or else the live one with its key, or else a new one that is starting. One
// that it finds is no longer parked or paused.
func (l *Ledger) AcquireSession(ctx context.Context, s *NewSession) (*SessionRecord, error) {
	session, err := l.acquire(ctx, s, codec.MustMarshal(s.Spec))
	l.noteTurnedAway(ctx, s.Group, err)
	return session, err
}

// FindSession is AcquireSession, but returns ErrNotFound instead of making one.
func (l *Ledger) FindSession(ctx context.Context, s *NewSession) (*SessionRecord, error) {
	return l.acquire(ctx, s, nil)
}

func (l *Ledger) acquire(ctx context.Context, s *NewSession, spec []byte) (*SessionRecord, error) {
	seed := sessionMeta{
		V: FormatVersion, Fingerprint: s.Fingerprint, Key: s.Key, Template: s.Template, Image: s.Spec.Image, Group: s.Group, Blob: s.Spec.Snapshot,
		Revision: s.Spec.Revision,
		TTL:      microseconds(*cmp.Or(s.Lifetime.TTLS, new(api.DefaultSessionTTL.Seconds()))),
		Idle:     microseconds(*cmp.Or(s.Lifetime.IdleTimeoutS, new(0.0))), OnIdle: cmp.Or(s.Lifetime.OnIdle, api.OnIdlePause),
	}
	return l.onSession(ctx, sessionAcquireScript, script.Args{
		"ref":       s.Ref.String(),
		"meta":      codec.MustMarshal(seed),
		"head":      codec.MustMarshal(s.Head),
		"spec":      spec,
		"exclusive": s.Exclusive,
	})
}

// onSession runs a script that returns a session as it then stands. Those that change
// one leave it as it is if it has ended, without an error.
func (l *Ledger) onSession(ctx context.Context, s *script.Script, args script.Args) (*SessionRecord, error) {
	reply, err := l.run(ctx, s, args).Slice()
	if err = cmp.Or(err, refusal(reply)); err != nil {
		return nil, err
	}
	return decodeSession(ParseRef(text(reply, 1)), reply[2])
}

// Session returns a session.
func (l *Ledger) Session(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return l.onSession(ctx, sessionGetScript, script.Args{"ref": ref.String(), "by_worker": false})
}

// SyncSession is Session for its worker, which then hears no more of it until its next change.
func (l *Ledger) SyncSession(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return l.onSession(ctx, sessionGetScript, script.Args{"ref": ref.String(), "by_worker": true})
}

// SessionReady ends a session's start, and lets its jobs have their turns.
func (l *Ledger) SessionReady(ctx context.Context, ref Ref, workdir string) (*SessionRecord, error) {
	return l.onSession(ctx, sessionReadyScript, script.Args{"ref": ref.String(), "workdir": workdir})
}

// ReleaseSession parks a session, so that it may make way for another.
func (l *Ledger) ReleaseSession(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return l.onSession(ctx, sessionReleaseScript, script.Args{"ref": ref.String()})
}

// PauseSession pauses a session that has started and has no unfinished job.
func (l *Ledger) PauseSession(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return l.onSession(ctx, sessionPauseScript, script.Args{"ref": ref.String()})
}

// ResumeSession ends any pause, and starts the idle clock anew.
func (l *Ledger) ResumeSession(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return l.onSession(ctx, sessionResumeScript, script.Args{"ref": ref.String()})
}

// WakeSession is ResumeSession for a session that is paused, and leaves any other alone.
func (l *Ledger) WakeSession(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return l.onSession(ctx, sessionWakeScript, script.Args{"ref": ref.String()})
}

// SetLifetime sets, from now, those of a session's clocks that are given.
func (l *Ledger) SetLifetime(ctx context.Context, ref Ref, lifetime api.Lifetime) (*SessionRecord, error) {
	given := func(seconds *float64) string {
		if seconds == nil {
			return ""
		}
		return strconv.FormatInt(microseconds(*seconds), 10)
	}
	return l.onSession(ctx, sessionSetLifetimeScript, script.Args{
		"ref":     ref.String(),
		"ttl_us":  given(lifetime.TTLS),
		"idle_us": given(lifetime.IdleTimeoutS),
		"on_idle": string(lifetime.OnIdle),
	})
}

// EndSession ends a session and the jobs that wait in it. Those that run are for
// its worker to finish. The cause is nil unless it could not start.
func (l *Ledger) EndSession(ctx context.Context, ref Ref, reason api.SessionReason, cause *api.Error) (*SessionRecord, error) {
	var stored []byte
	if cause != nil {
		stored = codec.MustMarshal(cause)
	}
	return l.onSession(ctx, sessionEndScript, script.Args{"ref": ref.String(), "reason": string(reason), "cause": stored})
}

// WorkerSessions returns the live sessions of a worker.
func (l *Ledger) WorkerSessions(ctx context.Context, workerID string) ([]Ref, error) {
	names, err := l.client.SMembers(ctx, keys.HostedSessions(workerID)).Result()
	return parseRefs(names), classify(err)
}

// Sessions is List for a tenant's sessions.
func (l *Ledger) Sessions(ctx context.Context, tenant string, cursor int64, limit int) ([]*SessionRecord, int64, error) {
	ids, next, err := l.newest(ctx, keys.TenantSessions(tenant), cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	replies, err := l.client.Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, id := range ids {
			p.HMGet(ctx, keys.Session(Ref{tenant, id}.String()), "meta", "head")
		}
		return nil
	})
	if err != nil {
		return nil, 0, classify(err)
	}
	var sessions []*SessionRecord
	for i, reply := range replies {
		switch session, err := decodeSession(Ref{tenant, ids[i]}, reply.(*redis.SliceCmd).Val()); {
		case err == nil:
			sessions = append(sessions, session)
		case !errors.Is(err, ErrNotFound):
			return nil, 0, err
		}
	}
	return sessions, next, nil
}

// SessionJobs is List for the jobs of a session, or only those that are not final.
func (l *Ledger) SessionJobs(ctx context.Context, ref Ref, unfinished bool, cursor int64, limit int) ([]*Record, int64, error) {
	if unfinished {
		return l.list(ctx, keys.SessionOpenJobs(ref.String()), ref.Tenant, cursor, limit)
	}
	return l.list(ctx, keys.SessionJobs(ref.String()), ref.Tenant, cursor, limit)
}
