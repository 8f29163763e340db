//go:build linux

package queue_test

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// modelSession is what a session's owner has been promised.
type modelSession struct {
	ref queue.Ref
	// files is the digest of its last save. allSaved says that it has served nobody since.
	files    string
	allSaved bool
	// mayEnd is the reason for which the last call may have ended it.
	mayEnd api.SessionReason
	// last is the session as the last check found it.
	last *queue.SessionRecord
}

type promisedFiles struct {
	// id is that of the snapshot. A checkpoint is listed under the ref of its session.
	id, digest string
	until      time.Time
}

func (s *modelSession) loseSandbox(reason api.SessionReason) {
	if !s.allSaved {
		s.mayEnd = reason
	}
}

// add takes a new session, which inherits the checkpoint of its key's last one.
func (m *sessionMachine) add(session *queue.SessionRecord) {
	replaced := queue.Ref{Tenant: session.Ref.Tenant, ID: session.Info().Replaced}
	checkpoint, restored := m.snapshots[replaced]
	delete(m.snapshots, replaced)
	m.same("whether the session was restored", session.Info().RestoredFrom != nil, restored)
	m.sessions = append(m.sessions, &modelSession{ref: session.Ref, files: checkpoint.digest, last: session})
}

// check audits the ledger, and checks that it pins just the files that it has promised to keep.
func (m *sessionMachine) check() {
	got, pins := m.audit(), map[string]int{}
	records, _, err := m.Sessions.List(ctx, "a", 0, 500)
	m.must(err)
	m.same("the number of sessions", len(records), len(m.sessions))
	slices.Reverse(records)
	for i, s := range m.sessions {
		session := records[i]
		switch {
		case isLive(session):
			m.same("the files of "+s.ref.ID, session.Files.Digest, s.files)
			m.same("whether it hibernated with unsaved changes", session.Hibernated() && !s.allSaved, false)
			pins[s.files]++
		case isLive(s.last):
			m.checkEnd(s, session)
		}
		if isHosted(session) && !slices.Contains(m.placements, session.Placement()) {
			m.placements = append(m.placements, session.Placement())
		}
		s.last, s.mayEnd = session, ""
	}
	for ref, files := range m.snapshots {
		if !files.until.After(m.now) {
			delete(m.snapshots, ref)
			continue
		}
		m.same("the files of snapshot "+ref.ID, got["sandq:snapshot:"+ref.Tenant+":"+files.id]["blob"], files.digest)
		pins[files.digest]++
	}
	// The audit has shown that whatever is pinned exists, with its parts.
	for key, fields := range got {
		if digest, is := strings.CutPrefix(key, "sandq:blob:a:"); is && fields["parts"] != "" {
			m.same("the pins of "+digest, fields["pins"], strconv.Itoa(pins[digest]))
		}
	}
}

// checkEnd checks that a session which has just ended had a reason to, and notes any checkpoint that it must leave.
func (m *sessionMachine) checkEnd(s *modelSession, session *queue.SessionRecord) {
	shown := s.last.Info()
	isDue := func(at *time.Time) bool { return at != nil && !at.After(m.now) }
	switch session.Reason {
	case api.ReasonTTL, api.ReasonUnused:
		m.same("whether its expiry had come", isDue(shown.ExpiresAt), true)
	case api.ReasonIdle:
		m.same("whether it was to be killed for idling", isDue(shown.IdlesAt) && shown.OnIdle == api.OnIdleKill, true)
	default:
		m.same("why it ended", session.Reason, s.mayEnd)
	}
	if s.files == "" || session.State() != api.SessionLost && session.Reason != api.ReasonStartFailed {
		return
	}
	checkpoint, err := m.Snapshots.Get(ctx, queue.Ref{Tenant: s.ref.Tenant, ID: session.Info().Checkpoint})
	m.must(err)
	m.snapshots[s.ref] = promisedFiles{id: checkpoint.ID, digest: s.files, until: *checkpoint.ExpiresAt}
}
