package queue

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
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
	sessionReleaseScript     = loadScript("session_release")
	sessionPauseScript       = loadScript("session_pause")
	sessionHibernateScript   = loadScript("session_hibernate")
	sessionTouchScript       = loadScript("session_touch")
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

// EvictingError means that a parked session is hibernating to make room. The request should be made again once it has.
type EvictingError struct {
	Session Ref
	Worker  string
}

func (e *EvictingError) Error() string { return "session " + e.Session.String() + " is making room" }

// RestoreError means that the key's session has died, and that the request must start from its checkpoint.
// It has the ids of those two, or none if the request named a checkpoint that is gone.
type RestoreError struct{ Checkpoint, Session string }

func (e *RestoreError) Error() string { return "the key's last checkpoint is not the request's" }

// Disuse says what becomes of a session that has no TTL.
type Disuse struct {
	// It hibernates after this long without a caller, and is deleted once it has been hibernated for Keep.
	HibernateAfter, Keep time.Duration
}

// DefaultDisuse returns what holds unless an operator says otherwise.
func DefaultDisuse() Disuse { return Disuse{HibernateAfter: 4 * time.Hour, Keep: 7 * 24 * time.Hour} }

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
	Disuse          Disuse
	// FilesSize is that of the spec's snapshot. Restores is its id, if it is the checkpoint of the key's last session.
	FilesSize int64
	Restores  string
	// Evicted is the refusal of an earlier try, if that had a session make room.
	Evicted EvictingError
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

// encodeClocks returns the argument of set_clocks.
func encodeClocks(lifetime api.Lifetime) []byte {
	clocks := map[string]any{}
	if lifetime.TTLS != nil {
		clocks["ttl"] = microseconds(*lifetime.TTLS)
	}
	if lifetime.IdleTimeoutS != nil {
		clocks["idle"] = microseconds(*lifetime.IdleTimeoutS)
	}
	if lifetime.OnIdle != "" {
		clocks["on_idle"] = string(lifetime.OnIdle)
	}
	return codec.MustMarshal(clocks)
}

// Sessions acquires, reads and changes sessions for their callers. A method that changes one returns it as it
// then stands, and leaves one that has ended as it is, without an error.
type Sessions struct{ client connection }

// Acquire returns the session with the request's id, whatever its state, or else the live one with its key,
// or else a new one that is starting. One that it finds gets the request's clocks, and is no longer parked or
// paused. It may still be hibernated.
func (s *Sessions) Acquire(ctx context.Context, request *NewSession) (*SessionRecord, error) {
	return s.acquire(ctx, request, codec.MustMarshal(request.Spec))
}

// Find is Acquire, but returns ErrNotFound instead of making one.
func (s *Sessions) Find(ctx context.Context, request *NewSession) (*SessionRecord, error) {
	return s.acquire(ctx, request, nil)
}

func (s *Sessions) acquire(ctx context.Context, request *NewSession, spec []byte) (*SessionRecord, error) {
	disuse := cmp.Or(request.Disuse, DefaultDisuse())
	initial := sessionMeta{
		V:              FormatVersion,
		Fingerprint:    request.Fingerprint,
		Key:            request.Key,
		Template:       request.Template,
		Image:          request.Spec.Image,
		Group:          request.Group,
		Blob:           request.Spec.Snapshot,
		Size:           request.FilesSize,
		Revision:       request.Spec.Revision,
		OnIdle:         api.OnIdlePause,
		HibernateAfter: disuse.HibernateAfter.Microseconds(),
		Keep:           disuse.Keep.Microseconds(),
	}
	return runSessionScript(ctx, s.client, sessionAcquireScript, script.Args{
		"ref":       request.Ref.String(),
		"meta":      codec.MustMarshal(initial),
		"clocks":    encodeClocks(request.Lifetime),
		"head":      codec.MustMarshal(request.Head),
		"spec":      spec,
		"exclusive": request.Exclusive,
		"restores":  request.Restores,
		"evicted":   request.Evicted.Session.String(),
		"freed_on":  request.Evicted.Worker,
	})
}

// runSessionScript runs a script that returns a session.
func runSessionScript(ctx context.Context, client connection, lua *script.Script, args script.Args) (*SessionRecord, error) {
	reply, err := run(ctx, client, lua, args).Slice()
	err = cmp.Or(err, refusal(reply))
	if err != nil {
		return nil, err
	}
	return decodeSession(ParseRef(text(reply, 1)), reply[2])
}

// Get returns a session.
func (s *Sessions) Get(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionGetScript, script.Args{"ref": ref.String(), "worker": ""})
}

// Release parks a session, so that it may make way for another.
func (s *Sessions) Release(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionReleaseScript, script.Args{"ref": ref.String()})
}

// Pause pauses a session that has started and has no foreground job.
func (s *Sessions) Pause(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionPauseScript, script.Args{"ref": ref.String()})
}

// Hibernate asks the worker to hibernate a session that has no foreground job.
func (s *Sessions) Hibernate(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionHibernateScript, script.Args{"ref": ref.String(), "reason": string(api.ReasonRequested)})
}

// Wake notes a caller, ends a pause, and gives a hibernated session a worker. It refuses that as Acquire does.
// With ReasonRequested, it also starts the idle clock anew.
func (s *Sessions) Wake(ctx context.Context, ref Ref, reason api.SessionReason) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionWakeScript, script.Args{"ref": ref.String(), "reason": string(reason)})
}

// Touch notes a caller, and changes nothing else.
func (s *Sessions) Touch(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionTouchScript, script.Args{"ref": ref.String()})
}

// SetLifetime sets, from now, those of a session's clocks that are given.
func (s *Sessions) SetLifetime(ctx context.Context, ref Ref, lifetime api.Lifetime) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionSetLifetimeScript, script.Args{"ref": ref.String(), "clocks": encodeClocks(lifetime)})
}

// Delete ends a session and the jobs that wait in it. Those that run are for its worker to finish.
// Of a session that was lost, it deletes the checkpoint.
func (s *Sessions) Delete(ctx context.Context, ref Ref) (*SessionRecord, error) {
	return runSessionScript(ctx, s.client, sessionEndScript, script.Args{"ref": ref.String()})
}

// List is Jobs.List for a tenant's sessions.
func (s *Sessions) List(ctx context.Context, tenant string, cursor int64, limit int) ([]*SessionRecord, int64, error) {
	ids, next, err := newest(ctx, s.client, keys.TenantSessions(tenant), cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	sessions, err := s.getAll(ctx, refsOf(tenant, ids))
	return sessions, next, err
}

// ListWithKey is List for the sessions that have had a key.
func (s *Sessions) ListWithKey(ctx context.Context, tenant, key string, cursor int64, limit int) (sessions []*SessionRecord, next int64, err error) {
	id, err := redisOf(s.client).HGet(ctx, keys.SessionsByKey(tenant), key).Result()
	var last int64
	// Each session names the one before it, whose id a later session may have taken.
	for before := int64(math.MaxInt64); err == nil && id != ""; {
		var number float64
		if number, err = redisOf(s.client).ZScore(ctx, keys.TenantSessions(tenant), id).Result(); err != nil || int64(number) >= before {
			break
		}
		found, err := s.getAll(ctx, []Ref{{tenant, id}})
		if err != nil || len(found) == 0 {
			return sessions, 0, err
		}
		before, id = int64(number), found[0].meta.Replaced
		if cursor != 0 && before >= cursor {
			continue
		}
		if len(sessions) == limit {
			return sessions, last, nil
		}
		sessions, last = append(sessions, found[0]), before
	}
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return sessions, 0, classify(err)
}

// getAll returns those of the sessions that exist, in order.
func (s *Sessions) getAll(ctx context.Context, refs []Ref) ([]*SessionRecord, error) {
	replies, err := redisOf(s.client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, ref := range refs {
			p.HMGet(ctx, keys.Session(ref.String()), "meta", "head", "spec", "cause", "failure")
		}
		return nil
	})
	if err != nil {
		return nil, classify(err)
	}
	var sessions []*SessionRecord
	for i, reply := range replies {
		session, err := decodeSession(refs[i], reply.(*redis.SliceCmd).Val())
		switch {
		case err == nil:
			sessions = append(sessions, session)
		case !errors.Is(err, ErrNotFound):
			return nil, err
		}
	}
	return sessions, nil
}

// FireTimers acts on the sessions whose time has come, and wakes those that have jobs. It calls
// nudge with each incarnation that has news.
func (s *Sessions) FireTimers(ctx context.Context, nudge func(incarnation string)) error {
	for {
		reply, err := run(ctx, s.client, sessionTimersScript, nil).Slice()
		if err != nil {
			return err
		}
		for _, incarnation := range slices.Compact(slices.Sorted(slices.Values(texts(reply[1])))) {
			nudge(incarnation)
		}
		if reply[0] == int64(0) {
			return nil
		}
	}
}
