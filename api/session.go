package api

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// MaxForks bounds the sessions that one fork makes.
const MaxForks = 64

// OnIdle is what happens to a session at its idle timeout.
type OnIdle string

// The choices.
const (
	OnIdlePause     OnIdle = "pause"
	OnIdleHibernate OnIdle = "hibernate"
	OnIdleKill      OnIdle = "kill"
)

// Lifetime sets a session's two clocks. In a PATCH, an absent field stays as it is.
type Lifetime struct {
	TTLS         *float64 `json:"ttl_s,omitzero" doc:"Seconds from now until the session is destroyed. 0 is never. Without it, a session that nobody uses hibernates, and is deleted days later."`
	IdleTimeoutS *float64 `json:"idle_timeout_s,omitzero" doc:"Seconds without a job until on_idle happens. 0, the default, is never."`
	OnIdle       OnIdle   `json:"on_idle,omitempty" enum:"pause,hibernate,kill" doc:"Default: pause."`
}

// SessionRequest acquires a session.
type SessionRequest struct {
	Key      string            `json:"key,omitempty" doc:"Free text. The same key gives the same live session. Without one, the session is new."`
	ID       string            `json:"id,omitempty" doc:"The id to give the session if it is new, which makes a request without a key safe to repeat."`
	Template string            `json:"template,omitempty" doc:"Default: the snapshot's, else default."`
	Image    string            `json:"image,omitempty" doc:"Replaces the template's image, where its images patterns allow."`
	Snapshot string            `json:"snapshot,omitempty" doc:"The id or name of a snapshot whose files a new session starts with."`
	Env      map[string]string `json:"env,omitempty" doc:"Environment variables of all its jobs."`
	User     string            `json:"user,omitempty" doc:"The user of its file calls, and of its jobs unless they name another."`
	Labels   map[string]string `json:"labels,omitempty" doc:"Free pairs, echoed in the session."`
	Limits   Limits            `json:"limits,omitzero" doc:"cpus, memory_mb, disk_mb and pids bound the whole session. The others are its jobs' defaults."`
	Lifetime
}

// SessionState is where a session stands.
type SessionState string

// The states. The last two are final.
const (
	SessionActive     SessionState = "active"
	SessionParked     SessionState = "parked"
	SessionPaused     SessionState = "paused"
	SessionHibernated SessionState = "hibernated"
	SessionEnded      SessionState = "ended"
	SessionLost       SessionState = "lost"
)

// SessionStates lists every state.
func SessionStates() []SessionState {
	return []SessionState{SessionActive, SessionParked, SessionPaused, SessionHibernated, SessionEnded, SessionLost}
}

// Final reports whether the state will never change again.
func (s SessionState) Final() bool { return s == SessionEnded || s == SessionLost }

// SessionReason is why a session came to its state.
type SessionReason string

// The reasons.
const (
	ReasonCreated     SessionReason = "created"
	ReasonAcquired    SessionReason = "acquired"
	ReasonReleased    SessionReason = "released"
	ReasonRequested   SessionReason = "requested"
	ReasonUsed        SessionReason = "used"
	ReasonIdle        SessionReason = "idle"
	ReasonUnused      SessionReason = "unused"
	ReasonTTL         SessionReason = "ttl"
	ReasonDeleted     SessionReason = "deleted"
	ReasonEvicted     SessionReason = "evicted"
	ReasonDrained     SessionReason = "drained"
	ReasonStartFailed SessionReason = "start_failed"
	ReasonWorkerLost  SessionReason = "worker_lost"
	ReasonSandboxLost SessionReason = "sandbox_lost"
)

// Session is a cell that is kept across jobs.
type Session struct {
	ID           string        `json:"id"`
	Key          string        `json:"key"`
	State        SessionState  `json:"state" enum:"active,parked,paused,hibernated,ended,lost"`
	Reason       SessionReason `json:"reason" doc:"Why it came to this state."`
	Created      bool          `json:"created" doc:"This call made the session."`
	Replaced     string        `json:"replaced" doc:"The id of the dead session that had its key, else empty."`
	RestoredFrom *time.Time    `json:"restored_from" doc:"If it replaces a lost session: the time of the checkpoint that it started from. Else null."`
	Checkpoint   string        `json:"checkpoint,omitempty" doc:"If it is lost: the id of the snapshot that has its last saved files."`

	Template string            `json:"template"`
	Image    string            `json:"image,omitempty"`
	Snapshot string            `json:"snapshot,omitempty"`
	Labels   map[string]string `json:"labels"`
	Limits   Limits            `json:"limits"`
	Workdir  string            `json:"workdir" doc:"Where relative paths start."`
	Worker   string            `json:"worker" doc:"Empty while it is hibernated."`

	SavedAt *time.Time `json:"saved_at" doc:"The time up to which its files are in the fleet's store, or null."`
	Error   *Error     `json:"error" doc:"Why its last save or wake failed, or null if that succeeded."`

	IdleTimeoutS   float64    `json:"idle_timeout_s"`
	OnIdle         OnIdle     `json:"on_idle" enum:"pause,hibernate,kill"`
	CreatedAt      time.Time  `json:"created_at"`
	IdlesAt        *time.Time `json:"idles_at" doc:"When on_idle happens, or null."`
	HibernatesAt   *time.Time `json:"hibernates_at" doc:"When it hibernates if nobody uses it until then, or null."`
	ExpiresAt      *time.Time `json:"expires_at" doc:"When its files are destroyed, or null. Without a ttl_s, each use moves this on."`
	EndedAt        *time.Time `json:"ended_at"`
	Subject        string     `json:"subject" doc:"The NATS subject of its events."`
	ResultsSubject string     `json:"results_subject" doc:"The NATS subject that gets the result of each of its jobs."`
}

// SessionFilter selects sessions. An empty field selects all.
type SessionFilter struct {
	State       SessionState
	Key, Worker string
	// Label is KEY=VALUE, or KEY for any value.
	Label string
}

// Selects reports whether a session passes the filter.
func (f SessionFilter) Selects(s *Session) bool {
	return (f.State == "" || s.State == f.State) && (f.Key == "" || s.Key == f.Key) &&
		(f.Worker == "" || s.Worker == f.Worker) && (f.Label == "" || HasLabel(s.Labels, f.Label))
}

// SessionList is a list of sessions, or one page of a tenant's, newest first.
type SessionList struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next,omitempty" doc:"The cursor of the next page. Absent on the last."`
}

// SessionMessage is the msgpack body on a session's subject. Its keys are the json tags.
type SessionMessage struct {
	V      int               `json:"v"`
	ID     string            `json:"id"`
	State  SessionState      `json:"state"`
	Reason SessionReason     `json:"reason"`
	Key    string            `json:"key"`
	Labels map[string]string `json:"labels"`
}

// SessionSubject returns the NATS subject of a session's events.
func SessionSubject(tenant, id string) string { return "sandq." + tenant + ".session." + id }

// SessionResultsSubject returns the NATS subject that gets a copy of the result of each of a session's jobs.
func SessionResultsSubject(tenant, id string) string {
	return "sandq." + tenant + ".session-result." + id
}

// ForkRequest makes new sessions that start with a session's files, and none of its processes.
type ForkRequest struct {
	ID    string   `json:"id,omitempty" doc:"Makes the request safe to repeat: the same id gives the same forks."`
	Count int      `json:"count,omitzero" doc:"How many. Default: one for each key, else 1."`
	Keys  []string `json:"keys,omitempty" doc:"A key for each, which no live session may have."`
	Lifetime
}

// Validate checks all that can be known without the session's template.
func (r *SessionRequest) Validate() *Error {
	job := JobRequest{ID: r.ID, Argv: []string{"true"}, Image: r.Image, Snapshot: r.Snapshot, Env: r.Env, User: r.User, Labels: r.Labels, Limits: r.Limits}
	if err := job.Validate(); err != nil {
		return err
	}
	if err := tooLong("key", len(r.Key), MaxNameBytes); err != nil {
		return err
	}
	return r.Lifetime.Validate()
}

// Validate returns the first fault.
func (r *ForkRequest) Validate() *Error {
	switch {
	case r.ID != "" && !ValidID(r.ID):
		return Invalid("id", "is %s, but must be %s", Quote(r.ID), IDRule)
	case r.Count < 0:
		return Invalid("count", "is negative").Suggest("Give 1 or more, or leave it out.")
	case r.Count > MaxForks:
		return Exceeded("count", MaxForks, "is %d, above the limit of %d", r.Count, MaxForks)
	case len(r.Keys) > MaxForks:
		return Exceeded("keys", MaxForks, "has %d entries, above the limit of %d", len(r.Keys), MaxForks)
	case r.Count > 0 && len(r.Keys) > 0 && r.Count != len(r.Keys):
		return Invalid("count", "is %d, but there are %d keys", r.Count, len(r.Keys)).Suggest("Leave count out.")
	}
	for i, key := range r.Keys {
		if key == "" || slices.Contains(r.Keys[:i], key) {
			return Invalid("keys", "has %s, which is empty or given twice", Quote(key)).Suggest("Give each fork a key of its own, or leave keys out.")
		}
		if err := tooLong("keys", len(key), MaxNameBytes); err != nil {
			return err
		}
	}
	return r.Lifetime.Validate()
}

// Validate checks the fields that are set.
func (l Lifetime) Validate() *Error {
	if err := cmp.Or(validateClock("ttl_s", l.TTLS), validateClock("idle_timeout_s", l.IdleTimeoutS)); err != nil {
		return err
	}
	if !slices.Contains([]OnIdle{"", OnIdlePause, OnIdleHibernate, OnIdleKill}, l.OnIdle) {
		return Invalid("on_idle", "is %s", Quote(string(l.OnIdle))).Suggest("Use pause, hibernate or kill.")
	}
	return nil
}

// validateClock checks a time in seconds that may be absent.
func validateClock(field string, seconds *float64) *Error {
	switch {
	case seconds == nil:
	case *seconds < 0 || math.IsNaN(*seconds):
		return Invalid(field, "is %s", number(*seconds)).Suggest("Give seconds, or 0 for never.")
	case *seconds > maxSeconds:
		return Exceeded(field, maxSeconds, "is %s, above the limit of %d", number(*seconds), maxSeconds).Suggest("Give less, or 0 for never.")
	}
	return nil
}
