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
	sessionTimersScript      = loadScript("session_timers")
)

const (
	// DefaultSessionGrace is how long sessions wait for their worker to come back.
	DefaultSessionGrace = 30 * time.Second
	// MaxSessionJobs bounds a session's jobs that are not final.
	MaxSessionJobs = 256
	// refusalMemory is how long a refused session counts as a need for room.
	refusalMemory = time.Minute
)

var (
	// ErrKeyTaken means that a key's live session is not one that was asked for.
	ErrKeyTaken = errors.New("the key belongs to a different session")
	// ErrSessionsFull means that no worker has room for a session, or one that is parked.
	ErrSessionsFull = errors.New("no worker has room for a session")
	// ErrSessionShare means that a tenant has its share of a group's sessions, and that none of them is parked.
	ErrSessionShare = errors.New("the tenant has its share of the sessions")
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

// Sessions acquires, reads and changes sessions. A method that changes one returns it as it
// then stands, and leaves one that has ended as it is, without an error.
type Sessions struct{ client connection }

// Acquire returns the session with the request's id, whatever its state,
// or else the live one with its key, or else a new one that is starting. One
// that it finds is no longer parked or paused.
func (s *Sessions) Acquire(ctx context.Context, request *NewSession) (*SessionRecord, error) {
	session, err := s.acquire(ctx, request, codec.MustMarshal(request.Spec))
	s.noteRefusal(ctx, request.Group, err)
	return session, err
}

// Find is Acquire, but returns ErrNotFound instead of making one.
func (s *Sessions) Find(ctx context.Context, request *NewSession) (*SessionRecord, error) {
	return s.acquire(ctx, request, nil)
}

func (s *Sessions) acquire(ctx context.Context, request *NewSession, spec []byte) (*SessionRecord, error) {
	initial := sessionMeta{
		V:           FormatVersion,
		Fingerprint: request.Fingerprint,
		Key:         request.Key,
		Template:    request.Template,
		Image:       request.Spec.Image,
		Group:       request.Group,
		Blob:        request.Spec.Snapshot,
		Revision:    request.Spec.Revision,
		TTL:         microseconds(*cmp.Or(request.Lifetime.TTLS, new(api.DefaultSessionTTL.Seconds()))),
		Idle:        microseconds(*cmp.Or(request.Lifetime.IdleTimeoutS, new(0.0))),
		OnIdle:      cmp.Or(request.Lifetime.OnIdle, api.OnIdlePause),
	}
	return s.runScript(ctx, sessionAcquireScript, script.Args{
		"ref":       request.Ref.String(),
		"meta":      codec.MustMarshal(initial),
		"head":      codec.MustMarshal(request.Head),
		"spec":      spec,
		"exclusive": request.Exclusive,
	})
}

// runScript runs a script that returns a session.
func (s *Sessions) runScript(ctx context.Context, lua *script.Script, args script.Args) (*SessionRecord, error) {
	reply, err := run(ctx, s.client, lua, args).Slice()
	err = cmp.Or(err, refusal(reply))
	if err != nil {
		return nil, err
	}
	return decodeSession(ParseRef(text(reply, 1)), reply[2])
}

// Get returns a session.
func (s *Sessions) Get(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return s.runScript(ctx, sessionGetScript, script.Args{"ref": ref.String(), "by_worker": false})
}

// Sync is Get for its worker, which then hears no more of it until its next change.
func (s *Sessions) Sync(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return s.runScript(ctx, sessionGetScript, script.Args{"ref": ref.String(), "by_worker": true})
}

// MarkReady ends a session's start, and lets its jobs have their turns.
func (s *Sessions) MarkReady(ctx context.Context, ref Ref, workdir string) (*SessionRecord, error) {
	return s.runScript(ctx, sessionReadyScript, script.Args{"ref": ref.String(), "workdir": workdir})
}

// Release parks a session, so that it may make way for another.
func (s *Sessions) Release(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return s.runScript(ctx, sessionReleaseScript, script.Args{"ref": ref.String()})
}

// Pause pauses a session that has started and has no unfinished job.
func (s *Sessions) Pause(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return s.runScript(ctx, sessionPauseScript, script.Args{"ref": ref.String()})
}

// Resume ends any pause, and starts the idle clock anew.
func (s *Sessions) Resume(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return s.runScript(ctx, sessionResumeScript, script.Args{"ref": ref.String()})
}

// Wake is Resume for a session that is paused, and leaves any other alone.
func (s *Sessions) Wake(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return s.runScript(ctx, sessionWakeScript, script.Args{"ref": ref.String()})
}

// SetLifetime sets, from now, those of a session's clocks that are given.
func (s *Sessions) SetLifetime(ctx context.Context, ref Ref, lifetime api.Lifetime) (*SessionRecord, error) {
	given := func(seconds *float64) string {
		if seconds == nil {
			return ""
		}
		return strconv.FormatInt(microseconds(*seconds), 10)
	}
	return s.runScript(ctx, sessionSetLifetimeScript, script.Args{
		"ref":     ref.String(),
		"ttl_us":  given(lifetime.TTLS),
		"idle_us": given(lifetime.IdleTimeoutS),
		"on_idle": string(lifetime.OnIdle),
	})
}

// End ends a session and the jobs that wait in it. Those that run are for
// its worker to finish. The cause is nil unless it could not start.
func (s *Sessions) End(ctx context.Context, ref Ref, reason api.SessionReason, cause *api.Error) (*SessionRecord, error) {
	var stored []byte
	if cause != nil {
		stored = codec.MustMarshal(cause)
	}
	return s.runScript(ctx, sessionEndScript, script.Args{"ref": ref.String(), "reason": string(reason), "cause": stored})
}

// OnWorker returns the live sessions of a worker.
func (s *Sessions) OnWorker(ctx context.Context, workerID string) ([]Ref, error) {
	names, err := redisOf(s.client).SMembers(ctx, keys.HostedSessions(workerID)).Result()
	return parseRefs(names), classify(err)
}

// List is Jobs.List for a tenant's sessions.
func (s *Sessions) List(ctx context.Context, tenant string, cursor int64, limit int) ([]*SessionRecord, int64, error) {
	ids, next, err := newest(ctx, s.client, keys.TenantSessions(tenant), cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	replies, err := redisOf(s.client).Pipelined(ctx, func(p redis.Pipeliner) error {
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
		session, err := decodeSession(Ref{tenant, ids[i]}, reply.(*redis.SliceCmd).Val())
		switch {
		case err == nil:
			sessions = append(sessions, session)
		case !errors.Is(err, ErrNotFound):
			return nil, 0, err
		}
	}
	return sessions, next, nil
}

// FireTimers ends or pauses the sessions whose time has come.
func (s *Sessions) FireTimers(ctx context.Context) error {
	return runUntilDone(ctx, s.client, sessionTimersScript, nil)
}

// noteRefusal leaves a trace of a session that found no room, since none waits for it.
func (s *Sessions) noteRefusal(ctx context.Context, group string, refusal error) {
	if errors.Is(refusal, ErrUnserved) || errors.Is(refusal, ErrSessionsFull) || errors.Is(refusal, ErrSessionShare) {
		redisOf(s.client).Set(ctx, keys.SessionRefused(group), 1, refusalMemory) // if this fails, the caller's next try does it
	}
}
