package queue

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	sessionReadyScript  = loadScript("session_ready")
	sessionSavedScript  = loadScript("session_saved")
	sessionFailedScript = loadScript("session_failed")
)

// Hosting is a worker's side of its sessions. Each method returns the session as it then stands.
type Hosting struct{ client connection }

// Placement names the sandbox that a session has between one wake and the next hibernation. A report
// about any other changes nothing.
type Placement struct {
	Ref    Ref
	Worker string
	Wakes  int64
}

// Placement returns the session's present one.
func (s *SessionRecord) Placement() Placement {
	return Placement{Ref: s.Ref, Worker: s.Worker, Wakes: s.Wakes}
}

func (h *Hosting) report(ctx context.Context, lua *script.Script, at Placement, args script.Args) (*SessionRecord, error) {
	args["ref"], args["worker"], args["wakes"] = at.Ref.String(), at.Worker, at.Wakes
	return runSessionScript(ctx, h.client, lua, args)
}

// List returns the sessions that are on a worker.
func (h *Hosting) List(ctx context.Context, workerID string) ([]Ref, error) {
	names, err := redisOf(h.client).SMembers(ctx, keys.HostedSessions(workerID)).Result()
	return parseRefs(names), classify(err)
}

// Sync returns a session to a worker, which then hears no more of it until its next change.
func (h *Hosting) Sync(ctx context.Context, ref Ref, workerID string) (*SessionRecord, error) {
	return runSessionScript(ctx, h.client, sessionGetScript, script.Args{"ref": ref.String(), "worker": workerID})
}

// MarkReady ends a session's start or wake, or its time as Clean, and lets its jobs have their turns.
func (h *Hosting) MarkReady(ctx context.Context, at Placement, workdir string) (*SessionRecord, error) {
	return h.report(ctx, sessionReadyScript, at, script.Args{"workdir": workdir})
}

// Drain has a session hibernate once its running jobs in the foreground have ended, if it is on this
// worker. With cancelJobs, it cancels them. No other job of it starts there.
func (h *Hosting) Drain(ctx context.Context, ref Ref, workerID string, cancelJobs bool) (*SessionRecord, error) {
	return runSessionScript(ctx, h.client, sessionHibernateScript, script.Args{
		"ref":         ref.String(),
		"reason":      string(api.ReasonDrained),
		"worker":      workerID,
		"cancel_jobs": cancelJobs,
	})
}

// SaveKind says what follows a save.
type SaveKind string

// The kinds of save.
const (
	// SaveCheckpoint changes nothing else.
	SaveCheckpoint SaveKind = "checkpoint"
	// SaveForStop makes the session Clean. Its worker must serve it no more before a MarkReady.
	SaveForStop SaveKind = "stop"
	// SaveToHibernate hibernates the session if it is still Leaving.
	SaveToHibernate SaveKind = "hibernate"
)

// Save describes files that a worker has stored.
type Save struct {
	Kind SaveKind
	// Number is above that of every earlier try to record a save of the session.
	Number int64
	Files  SavedFiles
	// Age is how long ago the session had these files. It counts back from AsOf, which is what Clock
	// said before Age was measured. Without AsOf, a call that is delayed makes the files look newer than they are.
	Age       time.Duration
	AsOf      time.Time
	HasPython bool
}

// Clock returns a time that the ledger's clock has reached.
func (h *Hosting) Clock(ctx context.Context) (time.Time, error) {
	now, err := redisOf(h.client).Time(ctx).Result()
	return now, classify(err)
}

// RecordSave makes stored files the session's. The error is a *MissingBlobError if they have gone meanwhile.
func (h *Hosting) RecordSave(ctx context.Context, at Placement, save Save) (*SessionRecord, error) {
	return h.report(ctx, sessionSavedScript, at, script.Args{
		"number":     save.Number,
		"kind":       string(save.Kind),
		"digest":     save.Files.Digest,
		"size":       save.Files.Size,
		"age_us":     save.Age.Microseconds(),
		"as_of":      max(save.AsOf.UnixMicro(), 0),
		"has_python": save.HasPython,
	})
}

// SessionFailure is what has failed of a session.
type SessionFailure string

// The failures.
const (
	// StartFailed ends a new session, and puts one that was waking back into hibernation.
	StartFailed SessionFailure = "start"
	// CheckpointFailed is only shown to the session's owner.
	CheckpointFailed SessionFailure = "checkpoint"
	// HibernationFailed leaves the session on its worker.
	HibernationFailed SessionFailure = "hibernate"
	// SandboxFailed loses the session, unless that is Clean. It needs no cause.
	SandboxFailed SessionFailure = "sandbox"
)

// RecordFailure tells the ledger of a failure.
func (h *Hosting) RecordFailure(ctx context.Context, at Placement, what SessionFailure, cause *api.Error) (*SessionRecord, error) {
	return h.report(ctx, sessionFailedScript, at, script.Args{
		"what":       string(what),
		"cause":      codec.MustMarshal(cause),
		"job_result": codec.MustMarshal(Result{Error: cause}),
	})
}
