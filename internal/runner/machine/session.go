//go:build linux

package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

const (
	sessionFileName    = "session.json"
	sessionFileVersion = 1
)

// sessionFile is what a later process of the worker needs to take a session over.
type sessionFile struct {
	V       int                 `json:"v"`
	Name    string              `json:"name"`
	Workdir string              `json:"workdir"`
	Digest  string              `json:"image_digest"`
	Config  ocispec.ImageConfig `json:"image_config"`
	User    string              `json:"user"`
	Env     []string            `json:"env"`
	DiskMB  int64               `json:"disk_mb"`
	CPUs    float64             `json:"cpus"`
	// The rest is for any runtime but runc. MemoryCeiling is in bytes, and includes the runtime's own.
	Runtime       string `json:"runtime,omitempty"`
	PIDs          int64  `json:"pids,omitempty"`
	MemoryCeiling int64  `json:"memory_ceiling,omitempty"`
}

// Session is a sandbox whose cell is kept across jobs, and across restarts of
// the worker. It is safe for concurrent use.
type Session struct {
	runner *Machine
	id     string
	file   sessionFile
	// groups is cgroups, unless its guest is plain.
	groups  tracker
	cgroups sessionGroups
	// passing says that it is a plain sandbox's cell, for one job. It then has no folder.
	passing bool

	// motion is shared by the jobs that must not be frozen: one whose clock runs in
	// the foreground, and any that is starting, which would hold up the guest.
	motion *semaphore.Weighted

	mu sync.Mutex
	// spare is a connection that no call is using.
	spare *wire.Conn
	// lingering are ended runs that left processes.
	lingering []string
	python    *interpreter
}

// Keep turns a sandbox that has a fresh cell into a session with the user, folder,
// variables and limits of base. Whether or not it succeeds, the session needs a
// Destroy, and the sandbox is of no further use.
func (s *Sandbox) Keep(ctx context.Context, name string, base *runner.Job) (runner.Session, error) {
	defer s.letGo()
	err := s.Stage(ctx, base)
	session := s.runner.newSession(s.id)
	if err != nil {
		return session, err
	}
	session.file = sessionFile{
		V: sessionFileVersion, Name: name, Workdir: s.workdir, Digest: s.image.Digest, Config: s.image.Config,
		User: jobUser(base, s.image), Env: environment(base, s.image), DiskMB: base.Limits.DiskMB, CPUs: base.Limits.CPUs,
	}
	if s.plain != nil {
		limited := &s.plain.cell.file
		session.file.Runtime, session.file.PIDs, session.file.MemoryCeiling = limited.Runtime, limited.PIDs, limited.MemoryCeiling
	}
	session.track()
	if !session.cgroups.unified && s.plain == nil {
		if err := os.Mkdir(session.cgroups.dir("freezer"), 0o755); err != nil {
			return session, fmt.Errorf("sessions need the freezer cgroup controller: %w", err)
		}
	}
	if err := errors.Join(session.Check(ctx), session.groups.setBusy(false), os.MkdirAll(s.runner.sessionDir(s.id), 0o700)); err != nil {
		return session, err
	}
	data, err := json.Marshal(session.file)
	if err != nil {
		return session, err
	}
	// A session does not outlive its machine, so its file need not reach the disk.
	return session, os.WriteFile(session.path(sessionFileName), data, 0o600)
}

func (r *Machine) newSession(id string) *Session {
	s := &Session{runner: r, id: id, motion: semaphore.NewWeighted(wholeSession), cgroups: sessionGroups{unified: r.cgroups.unified, sandbox: r.cgroupName(id)}}
	s.track()
	return s
}

func (r *Machine) sessionDir(id string) string { return filepath.Join(r.dir, "sessions", id) }

// path is out of the guest's reach.
func (s *Session) path(name string) string { return filepath.Join(s.runner.sessionDir(s.id), name) }

// Name returns what Keep was given.
func (s *Session) Name() string { return s.file.Name }

// Workdir returns where relative paths start.
func (s *Session) Workdir() string { return s.file.Workdir }

// ImageDigest returns the digest of its image.
func (s *Session) ImageDigest() string { return s.file.Digest }

// Files returns its files.
func (s *Session) Files() runner.Files {
	return Files{socket: s.socket(), workdir: s.file.Workdir, diskMB: s.file.DiskMB}
}

// MemoryBytes returns what its processes use, without the file cache.
func (s *Session) MemoryBytes() int64 {
	used, _ := s.groups.memory() // a session without its cgroups uses none
	return used
}

func (s *Session) socket() string { return filepath.Join(s.runner.sandboxDir(s.id), wire.SocketName) }

// link lends a way to the guest, until done is called.
func (s *Session) link() (l *link, done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, s.spare = &link{path: s.socket(), conn: s.spare}, nil
	return l, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.spare == nil {
			s.spare, l.conn = l.conn, nil
		}
		l.close()
	}
}

// call makes a request that is safe to repeat.
func (s *Session) call(ctx context.Context, call wire.SessionCall, fds ...int) (wire.Reply, error) {
	l, done := s.link()
	defer done()
	return l.call(ctx, wire.Request{Session: &call}, fds...)
}

// once makes a request that must not be repeated.
func (s *Session) once(ctx context.Context, call wire.SessionCall, fds ...int) (wire.Reply, error) {
	l, done := s.link()
	defer done()
	return l.exchange(ctx, func(c *wire.Conn) error { return c.Send(wire.Request{Session: &call}, fds...) })
}

// Check returns an error unless the cell is alive. Dead tells its errors apart.
func (s *Session) Check(ctx context.Context) error {
	_, err := s.call(ctx, wire.SessionCall{})
	return err
}

// Destroy removes all that exists of the session. It is safe to repeat.
func (s *Session) Destroy(ctx context.Context) error {
	err := s.runner.remove(ctx, s.id)
	s.Detach()
	return err
}

// Detach lets go of a session that goes on without this process. No call may be under way.
func (s *Session) Detach() {
	s.mu.Lock()
	python, spare := s.python, s.spare
	s.python, s.spare = nil, nil
	s.mu.Unlock()
	if python != nil {
		python.abandon()
	}
	if spare != nil {
		_ = spare.Close()
	}
}

// retire removes the cgroup of an ended run, now or once its last process has gone.
func (s *Session) retire(run string) {
	s.mu.Lock()
	runs := append([]string{run}, s.lingering...)
	s.lingering = nil
	s.mu.Unlock()
	runs = slices.DeleteFunc(runs, s.groups.sweep)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lingering = append(s.lingering, runs...)
}
