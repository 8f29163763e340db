package queue

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// SessionSpec is what a worker needs to make a session. Like Spec, it holds only
// what the caller gave.
type SessionSpec struct {
	Revision string `json:"revision"`
	Image    string `json:"image,omitempty"`
	// Snapshot names the blob of the files that it starts with.
	Snapshot string            `json:"snapshot,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	User     string            `json:"user,omitempty"`
	Limits   Limits            `json:"limits"`
}

// SessionHead is what a session echoes. It never changes.
type SessionHead struct {
	// Snapshot is the id of the one that it was made from.
	Snapshot string            `json:"snapshot,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Limits has the template's defaults filled in.
	Limits Limits `json:"limits"`
}

// sessionMeta is the part of a session that scripts read and write.
type sessionMeta struct {
	V           int        `json:"v"`
	Fingerprint string     `json:"fingerprint"`
	Key         string     `json:"key,omitempty"`
	Template    string     `json:"template,omitempty"`
	Image       string     `json:"image,omitempty"`
	Group       string     `json:"group"`
	Revision    string     `json:"revision,omitempty"`
	Blob        string     `json:"blob,omitempty"`
	TTL         int64      `json:"ttl,omitempty"`
	Idle        int64      `json:"idle,omitempty"`
	OnIdle      api.OnIdle `json:"on_idle"`

	Worker   string            `json:"worker,omitempty"`
	Starting bool              `json:"starting,omitempty"`
	Paused   bool              `json:"paused,omitempty"`
	State    api.SessionState  `json:"state,omitempty"`
	Reason   api.SessionReason `json:"reason,omitempty"`
	Workdir  string            `json:"workdir,omitempty"`
	Replaced string            `json:"replaced,omitempty"`
	Evicted  string            `json:"evicted,omitempty"`
	Created  int64             `json:"created,omitempty"`
	Expires  int64             `json:"expires,omitempty"`
	Finished int64             `json:"finished,omitempty"`
}

// SessionRecord is a session as the ledger has it.
type SessionRecord struct {
	Ref  Ref
	Head SessionHead
	Spec SessionSpec
	// Worker is the id of its worker, and Incarnation the live one of that, if any.
	// Lists leave Incarnation out.
	Worker, Incarnation string
	Reason              api.SessionReason
	// Starting holds until its worker has made it. Both are false once it has ended.
	Starting, Paused bool
	// Cause says why it could not start.
	Cause *api.Error
	meta  sessionMeta
}

// decodeSession reads the fields meta, head, spec and cause, and the incarnation.
func decodeSession(ref Ref, reply any) (*SessionRecord, error) {
	fields, _ := reply.([]any)
	if text(fields, 0) == "" {
		return nil, ErrNotFound
	}
	s := &SessionRecord{Ref: ref, Incarnation: text(fields, 4)}
	for i, into := range []any{&s.meta, &s.Head, &s.Spec, &s.Cause} {
		if data := text(fields, i); data != "" {
			if err := codec.Unmarshal([]byte(data), into); err != nil {
				return nil, fmt.Errorf("read session %s: %w", ref, err)
			}
		}
		if err := codec.CheckVersion("session "+ref.ID, s.meta.V, FormatVersion); err != nil {
			return nil, err
		}
	}
	s.Worker, s.Reason, s.Starting, s.Paused = s.meta.Worker, s.meta.Reason, s.meta.Starting, s.meta.Paused
	return s, nil
}

// State returns where the session stands. One that is starting is active.
func (s *SessionRecord) State() api.SessionState { return cmp.Or(s.meta.State, api.SessionActive) }

// Template returns the name of its template.
func (s *SessionRecord) Template() string { return s.meta.Template }

// Evicted returns the parked session that made way for this one, if one did.
func (s *SessionRecord) Evicted() (Ref, bool) { return ParseRef(s.meta.Evicted), s.meta.Evicted != "" }

// Info returns the session as callers see it.
func (s *SessionRecord) Info() api.Session {
	m := &s.meta
	info := api.Session{
		ID: s.Ref.ID, Key: m.Key, State: s.State(), Reason: m.Reason, Replaced: m.Replaced,
		Template: m.Template, Image: m.Image, Snapshot: s.Head.Snapshot, Labels: s.Head.Labels, Limits: api.Limits(s.Head.Limits),
		Workdir: m.Workdir, Worker: m.Worker, IdleTimeoutS: float64(m.Idle) / 1e6, OnIdle: m.OnIdle,
		CreatedAt: time.UnixMicro(m.Created).UTC(), Subject: api.SessionSubject(s.Ref.Tenant, s.Ref.ID),
	}
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	if m.Finished != 0 {
		info.EndedAt = new(time.UnixMicro(m.Finished).UTC())
	} else if m.Expires != 0 {
		info.ExpiresAt = new(time.UnixMicro(m.Expires).UTC())
	}
	return info
}
