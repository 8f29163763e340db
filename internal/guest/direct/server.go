//go:build linux

// Package direct is the guest that makes no cells, because its runtime cannot or because it has no
// privileges. The container or machine that it runs in is its one cell, which is a session from the
// start. It uses only system calls that every runtime has.
package direct

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/files"
	"github.com/sandq/sandq/internal/guest/proctag"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/staging"
	"github.com/sandq/sandq/internal/guest/wire"
)

// environment is where the guest runs: a container, or the host itself.
type environment interface {
	session.Cell
	// asUser does the work of a file call with a user's rights. It is called on a disposable thread.
	asUser(user accounts.User, work func()) error
	// isHelper reports whether a process is one of the guest's own, and no job's.
	isHelper(pid int) bool
	// killAll kills every job's processes at once, if there is a way to.
	killAll()
	// empty reports whether no job has a process left. Unlike a listing, it cannot miss one that keeps forking.
	empty() bool
}

type server struct {
	thread    *guest.CellThread
	env       environment
	session   *session.Session
	processes *processes
	gVisor    bool
	// relays are used only under gVisor.
	relays outputRelays
	// firstJob names the user of all file calls.
	firstJob atomic.Pointer[staging.Job]
}

// Serve answers workers until it fails. The mode is wire.ModeContained or one of its siblings.
func Serve(mode, sandboxID string) error {
	runDir := wire.RunDir
	if mode == wire.ModeProcess {
		runDir = "."
	}
	if err := guest.RedirectLog(runDir); err != nil {
		return err
	}
	tag := proctag.ForSandbox(sandboxID)
	if err := tag.Apply(0); err != nil {
		return fmt.Errorf("mark its processes, which needs \"ulimit -Hm\" to be unlimited: %w", err)
	}
	proc, err := proctag.Open()
	if err != nil {
		return fmt.Errorf("open /proc: %w", err)
	}
	thread, err := guest.StartCellThread()
	if err != nil {
		return err
	}
	s := &server{thread: thread, gVisor: mode == wire.ModeGVisor}
	socket := path.Join(runDir, wire.SocketName)
	var listener *wire.Listener
	if mode == wire.ModeProcess {
		s.env, listener, err = openHost(tagger{tag, proc}, thread, socket)
	} else {
		s.env, listener, err = openContainer(tagger{tag, proc}, thread, socket, s.gVisor)
	}
	if err != nil {
		return err
	}
	s.session = session.Start(s.env, thread)
	s.processes = &processes{env: s.env, tag: tag, proc: proc, frozen: map[int]bool{}}
	return guest.Accept(listener, s.serve)
}

// serve answers a request, which may be nil, and those that follow on its connection.
func (s *server) serve(r *guest.Request) {
	for ; r != nil; r = guest.Next(r.Conn) {
		if r.Session != nil && r.Session.Dial != 0 {
			session.ServeDial(s.thread, r.Conn, r.Session.Dial)
			return
		}
		if !r.Answer(s.handle(r)) {
			return
		}
	}
}

func (s *server) handle(r *guest.Request) (reply wire.Reply, err error) {
	switch {
	case r.Session != nil:
		return s.serveSession(r.Session, r.FDs)
	case r.File != nil:
		return s.serveFiles(r)
	case r.Stage != nil:
		err = s.thread.Do(func() error {
			job, program, err := s.session.Stage(r.Stage, r.Conn)
			s.firstJob.CompareAndSwap(nil, job)
			reply.Program = program
			return err
		})
	}
	return reply, err
}

func (s *server) serveSession(call *wire.SessionCall, fds []int) (reply wire.Reply, err error) {
	bringsOutputPipes := call.PassFDs || call.Start != nil && call.Start.Terminal == nil
	switch {
	case call.Flush:
		s.relays.flush()
		return reply, nil
	case call.Processes != "":
		s.session.WithRuns(func(runs map[string]*session.Run) { reply, err = s.processes.serve(call.Processes, call.Run, runs) })
		return reply, err
	case call.Keep != "" && s.gVisor: // it could not send the pipes back
		return reply, nil
	case call.Show != nil:
		return reply, showLimits(call.Show, s.gVisor)
	case s.gVisor && bringsOutputPipes:
		relayed, opened, err := s.relays.insert(fds, call.Merged)
		if err != nil {
			return reply, err
		}
		defer wire.CloseAll(opened...)
		return s.session.Serve(call, relayed)
	}
	return s.session.Serve(call, fds)
}

// fileUser returns whose rights a file call has. Those are root's for a Restore, and else those of the user
// of the cell's first job.
func (s *server) fileUser(call *wire.FileCall) (accounts.User, error) {
	job := s.firstJob.Load()
	switch {
	case call.Snapshot && call.Folder == "":
		return accounts.User{}, errors.New("the guest cannot tell the container's files from its image's")
	case call.Restore:
		return accounts.User{Groups: []uint32{0}}, nil
	case job == nil:
		return accounts.User{}, errors.New("no job is staged")
	}
	return job.User, nil
}

func (s *server) serveFiles(r *guest.Request) (wire.Reply, error) {
	return r.ServeFiles(func(in io.Reader, out wire.BodyWriter) (reply wire.Reply, err error) {
		user, err := s.fileUser(r.File)
		if err != nil {
			return reply, err
		}
		err = guest.OnDisposableThread(func() error {
			return s.env.asUser(user, func() { reply = files.Serve(context.Background(), r.File, in, out) })
		})
		return reply, err
	})
}

// tagger marks the processes of each run, so that they can be found in /proc.
type tagger struct {
	tag proctag.Tag
	// proc has the guest's own view of process ids.
	proc proctag.Proc
}

// join adds the first calls of a run's process.
func (t tagger) join(s *spawn.Script, run string) {
	s.Add("tag the process", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_RSS, spawn.Copy(s, *t.tag.Run(run).Limit()))
	s.Add("close /proc", unix.SYS_CLOSE, uintptr(t.proc)) // see spawn.Script.CloseFrom
}

// terminals uses /dev/ptmx, because a host gives /dev/pts/ptmx no permissions.
var terminals = session.Terminals{Multiplexer: "/dev/ptmx", MayOpenByName: true}

// open is staging.Root.Open, but for the check of the file system.
func open(name string, flags int) (int, error) {
	for {
		fd, err := unix.Open(name, flags|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
		if errors.Is(err, unix.EROFS) {
			return fd, unix.EACCES
		}
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}
