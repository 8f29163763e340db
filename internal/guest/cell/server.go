//go:build linux

// Package cell is the guest that makes a fresh cell for each job, writes the job's files there, starts
// it, and enforces its deadline. A cell is a throw-away root with its own namespaces.
//
// Namespaces and the root folder belong to a thread, so one locked thread enters each cell and leaves it
// again. A cell therefore costs no new runtime: its init is a bare fork that sleeps.
package cell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/files"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

// server answers the requests of a worker.
type server struct {
	thread *guest.CellThread
	// sandboxRoot is the root folder outside all cells.
	sandboxRoot int
	// cells is for the cell thread alone, but for the methods that say otherwise.
	cells *manager
	// session is set once the cell is kept.
	session atomic.Pointer[session.Session]

	mu sync.Mutex
	// run is the last that was asked for.
	run *run
}

// taskRunner runs a task on the cell thread, and returns its error.
type taskRunner func(task func() error) error

// Serve answers workers until it fails.
func Serve() error {
	if err := errors.Join(reexec(), guest.RedirectLog(wire.RunDir)); err != nil {
		return err
	}
	// Forks inherit this, so no job can read the memory of its cell's init.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become undumpable: %w", err)
	}
	builder, err := newBuilder()
	if err != nil {
		return err
	}
	listener, err := wire.Listen(path.Join(wire.RunDir, wire.SocketName))
	if err != nil {
		return err
	}
	thread, err := guest.StartCellThread()
	if err != nil {
		return err
	}
	s := &server{thread: thread, sandboxRoot: builder.sandboxRoot, cells: newManager(builder)}
	return guest.Accept(listener, s.serve)
}

// reexec starts this program again, once, with settings that must be made before Go's runtime starts.
func reexec() error {
	if len(os.Args) > 1 {
		return nil
	}
	// Without late timers, Go's monitor thread wakes every few microseconds while a cell is made.
	const timerSlackNanos = 2_000_000
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, timerSlackNanos, 0, 0, 0)
	// Jobs would inherit any signal that was ignored by whatever started containerd.
	spawn.StopIgnoringSignals()
	return unix.Exec(wire.GuestPath, []string{wire.GuestPath, "serve"}, os.Environ())
}

// serve answers a request, which may be nil, and those that follow on its connection.
func (s *server) serve(r *guest.Request) {
	for ; r != nil; r = guest.Next(r.Conn) {
		if r.Prepare != nil {
			s.thread.Post(func() { s.serveOnCellThread(r) })
			return
		}
		if r.Session != nil && r.Session.Dial != 0 {
			session.ServeDial(s.thread, r.Conn, r.Session.Dial)
			return
		}
		if !r.Answer(s.handle(r, s.thread.Do)) {
			return
		}
	}
}

// serveOnCellThread is serve on the cell thread, which spares each step of a job two changes of thread.
// It goes on for as long as nothing else needs that thread.
func (s *server) serveOnCellThread(r *guest.Request) {
	runHere := func(task func() error) error { return task() }
	for r != nil && r.Session == nil && r.File == nil {
		if !r.Answer(s.handle(r, runHere)) {
			return
		}
		freshInit := 0
		if r.Prepare != nil && s.cells.present != nil {
			freshInit = s.cells.present.init
		}
		arrived, died := s.thread.AwaitRequest(r.Conn, freshInit)
		if died { // a worker takes an open connection for health
			_ = r.Conn.Close()
			return
		}
		if !arrived {
			go func() { s.serve(guest.Next(r.Conn)) }()
			return
		}
		r = guest.Next(r.Conn)
	}
	go s.serve(r)
}

func (s *server) handle(r *guest.Request, onCellThread taskRunner) (reply wire.Reply, err error) {
	switch {
	case r.Session != nil:
		reply, err = s.serveSession(r.Session, r.FDs)
	case r.Prepare != nil:
		err = onCellThread(func() error { return s.cells.prepare(r.Prepare, r.FDs) })
	case r.Enter != nil:
		err = onCellThread(func() error { return s.cells.enter(r.Enter, r.FDs) })
	case r.Stage != nil:
		err = onCellThread(func() (err error) {
			reply.Program, err = s.stage(r.Stage, r.Conn)
			return err
		})
	case r.Run != nil:
		reply.Exit, err = s.runOnce(r.Run, r.FDs, onCellThread)
	case r.Kill != nil:
		s.kill(r.Kill.ID)
	case r.Listen != 0:
		err = onCellThread(func() error { return s.cells.builder.network.shareListener(r.Listen, r.FDs) })
	case r.MountNamespace:
		err = s.shareMountNamespace(r.FDs)
	case r.Warm != nil:
		err = onCellThread(func() error {
			reply.Warmed = s.cells.interpreter.Start(r.Warm, s.cells.imageAccounts)
			return nil
		})
	case r.File != nil:
		reply, err = s.serveFiles(r)
	}
	reply.Ready = s.cells.isFresh()
	return reply, err
}

// stage runs on the cell thread, and returns the program's path.
func (s *server) stage(spec *wire.Stage, content io.Reader) (program string, err error) {
	if kept := s.session.Load(); kept != nil {
		_, program, err = kept.Stage(spec, content)
		return program, err
	}
	return s.cells.stage(spec, content)
}

// runOnce starts the run unless it has started before, and waits for its end.
func (s *server) runOnce(spec *wire.Run, fds []int, onCellThread taskRunner) (*wire.Exit, error) {
	s.mu.Lock()
	first := s.run == nil || s.run.id != spec.ID
	if first {
		s.run = newRun(spec.ID)
	}
	r := s.run
	s.mu.Unlock()
	if first {
		s.cells.freshInit.Store(0)
		_ = onCellThread(func() error {
			r.execute(s.cells.present, &s.cells.interpreter, spec, fds)
			return nil
		})
	}
	<-r.done
	return r.exit, r.err
}

func (s *server) kill(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run != nil && s.run.id == id {
		s.run.stop(byRequest)
	}
}

// serveSession first makes the present cell a session, if it is not one yet.
func (s *server) serveSession(call *wire.SessionCall, fds []int) (wire.Reply, error) {
	if s.session.Load() == nil {
		if err := s.thread.Do(s.keep); err != nil {
			return wire.Reply{}, err
		}
	}
	return s.session.Load().Serve(call, fds)
}

// keep runs on the cell thread.
func (s *server) keep() error {
	if s.session.Load() != nil {
		return nil
	}
	c, err := s.cells.keep()
	if err != nil {
		return err
	}
	s.session.Store(session.Start(&keptCell{init: c.init, sandboxRoot: s.sandboxRoot, thread: s.thread}, s.thread))
	return nil
}

func (s *server) serveFiles(r *guest.Request) (wire.Reply, error) {
	return r.ServeFiles(func(in io.Reader, out wire.BodyWriter) (reply wire.Reply, err error) {
		var access fileAccess
		err = s.thread.Do(func() (err error) {
			access, err = s.cells.accessFiles(r.File)
			return err
		})
		if err != nil {
			return reply, err
		}
		// A worker that has stalled must not keep the cell alive.
		ctx := access.view.ctx
		stop := context.AfterFunc(ctx, func() { _ = r.Conn.Close() })
		defer stop()
		err = access.run(s.sandboxRoot, func() { reply = files.Serve(ctx, r.File, in, out) })
		return reply, err
	})
}

// shareMountNamespace sends the sandbox's own mount namespace, which is that of the guest's first thread.
func (s *server) shareMountNamespace(via []int) error {
	namespace, err := unix.Openat(s.sandboxRoot, "proc/self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the sandbox's mount namespace: %w", err)
	}
	defer wire.CloseAll(namespace)
	return guest.SendFD(via, namespace)
}
