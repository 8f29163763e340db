package queue

import (
	"cmp"
	"fmt"
	"strconv"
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

// sessionMeta is the part of a session that scripts read and write. lua/lib/17_sessions.lua explains it.
type sessionMeta struct {
	V           int    `json:"v"`
	Fingerprint string `json:"fingerprint"`
	Key         string `json:"key,omitempty"`
	Template    string `json:"template,omitempty"`
	Image       string `json:"image,omitempty"`
	Group       string `json:"group"`
	Revision    string `json:"revision,omitempty"`

	Blob       string `json:"blob,omitempty"`
	Size       int64  `json:"size,omitempty"`
	Saved      int64  `json:"saved,omitempty"`
	Saves      int64  `json:"saves,omitempty"`
	Clean      bool   `json:"clean,omitempty"`
	HasPython  bool   `json:"has_python,omitempty"`
	Restored   int64  `json:"restored,omitempty"`
	Checkpoint string `json:"checkpoint,omitempty"`

	Idle           int64      `json:"idle,omitempty"`
	OnIdle         api.OnIdle `json:"on_idle"`
	HibernateAfter int64      `json:"hibernate_after,omitempty"`
	Keep           int64      `json:"keep,omitempty"`
	Used           int64      `json:"used,omitempty"`
	Idles          int64      `json:"idles,omitempty"`
	Hibernates     int64      `json:"hibernates,omitempty"`
	Expires        int64      `json:"expires,omitempty"`

	Worker     string            `json:"worker,omitempty"`
	Wakes      int64             `json:"wakes,omitempty"`
	Starting   bool              `json:"starting,omitempty"`
	Paused     bool              `json:"paused,omitempty"`
	Leaving    api.SessionReason `json:"leaving,omitempty"`
	Hibernated int64             `json:"hibernated,omitempty"`
	State      api.SessionState  `json:"state,omitempty"`
	Reason     api.SessionReason `json:"reason,omitempty"`
	Workdir    string            `json:"workdir,omitempty"`
	Replaced   string            `json:"replaced,omitempty"`
	Created    int64             `json:"created,omitempty"`
	Finished   int64             `json:"finished,omitempty"`
}

// SavedFiles names the blob that has a session's files, or the root of their tree.
type SavedFiles struct {
	Digest string
	// Size is that of all their blobs together.
	Size int64
}

// SessionRecord is a session as the ledger has it.
type SessionRecord struct {
	Ref  Ref
	Head SessionHead
	Spec SessionSpec
	// Worker is the id of its worker, and is empty while it is hibernated. Wakes tells the sandboxes apart that it has had.
	Worker string
	Wakes  int64
	Reason api.SessionReason
	// Starting holds until its worker has made its sandbox. Both are false once it has left that worker.
	Starting, Paused bool
	// Leaving, unless empty, is why its worker is to hibernate it.
	Leaving api.SessionReason

	// Files are the last that were saved, or those that it started with. Saves is the number of that save.
	Files SavedFiles
	Saves int64
	// Clean says that it hibernates, and is not lost, if its sandbox or worker goes.
	Clean bool
	// HadPython says that it had a Python interpreter at that save.
	HadPython bool

	// Cause says why it could not start at all, and Failure why its last save or wake failed.
	Cause, Failure *api.Error

	// Lists leave out the rest. Incarnation is the live one of its worker, if there is one. EvictingIncarnation
	// is that of a worker which is hibernating another session to make room for this one.
	Incarnation, EvictingIncarnation string
	// Weight is its tenant's.
	Weight float64

	meta sessionMeta
}

// decodeSession reads the fields of session_reply, or only the first few.
func decodeSession(ref Ref, reply any) (*SessionRecord, error) {
	fields, _ := reply.([]any)
	if text(fields, 0) == "" {
		return nil, ErrNotFound
	}
	s := &SessionRecord{Ref: ref, Incarnation: text(fields, 5), EvictingIncarnation: text(fields, 6)}
	s.Weight, _ = strconv.ParseFloat(text(fields, 7), 64)
	for i, into := range []any{&s.meta, &s.Head, &s.Spec, &s.Cause, &s.Failure} {
		if data := text(fields, i); data != "" {
			if err := codec.Unmarshal([]byte(data), into); err != nil {
				return nil, fmt.Errorf("read session %s: %w", ref, err)
			}
		}
		if err := codec.CheckVersion("session "+ref.ID, s.meta.V, FormatVersion); err != nil {
			return nil, err
		}
	}
	m := &s.meta
	s.Worker, s.Wakes, s.Reason, s.Starting, s.Paused, s.Leaving = m.Worker, m.Wakes, m.Reason, m.Starting, m.Paused, m.Leaving
	s.Files, s.Saves, s.Clean, s.HadPython = SavedFiles{Digest: m.Blob, Size: m.Size}, m.Saves, m.Clean, m.HasPython
	return s, nil
}

// State returns where the session stands. One that is starting is active, or still hibernated if it is waking.
func (s *SessionRecord) State() api.SessionState { return cmp.Or(s.meta.State, api.SessionActive) }

// Hibernated reports whether the session is live, and has no worker.
func (s *SessionRecord) Hibernated() bool { return s.meta.Hibernated != 0 }

// Template returns the name of its template.
func (s *SessionRecord) Template() string { return s.meta.Template }

// UseInterval is how often a caller must be noted, to keep the session from hibernating. It is 0 if there is no need.
func (s *SessionRecord) UseInterval() time.Duration {
	return min(time.Duration(s.meta.HibernateAfter)*time.Microsecond/20, time.Minute)
}

// UseIsDue reports whether a caller who comes now should be noted.
func (s *SessionRecord) UseIsDue() bool {
	interval := s.UseInterval()
	return interval > 0 && time.Since(time.UnixMicro(s.meta.Used)).Abs() >= interval
}

// Info returns the session as callers see it.
func (s *SessionRecord) Info() api.Session {
	m := &s.meta
	info := api.Session{
		ID: s.Ref.ID, Key: m.Key, State: s.State(), Reason: m.Reason, Replaced: m.Replaced, RestoredFrom: timeOrNil(m.Restored),
		Template: m.Template, Image: m.Image, Snapshot: s.Head.Snapshot, Labels: s.Head.Labels, Limits: api.Limits(s.Head.Limits),
		Workdir: m.Workdir, Worker: m.Worker, SavedAt: timeOrNil(m.Saved), Error: s.Failure,
		IdleTimeoutS: float64(m.Idle) / 1e6, OnIdle: m.OnIdle, CreatedAt: time.UnixMicro(m.Created).UTC(), EndedAt: timeOrNil(m.Finished),
		Subject: api.SessionSubject(s.Ref.Tenant, s.Ref.ID), ResultsSubject: api.SessionResultsSubject(s.Ref.Tenant, s.Ref.ID),
	}
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	info.Checkpoint = m.Checkpoint
	if m.Finished == 0 {
		info.IdlesAt, info.HibernatesAt, info.ExpiresAt = timeOrNil(m.Idles), timeOrNil(m.Hibernates), timeOrNil(m.Expires)
	}
	return info
}

func timeOrNil(micros int64) *time.Time {
	if micros == 0 {
		return nil
	}
	return new(time.UnixMicro(micros).UTC())
}
