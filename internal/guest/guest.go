//go:build linux

// Package guest is what runs inside a sandbox: it makes a fresh cell for each
// job, writes the job's files there, starts it, and enforces its deadline.
//
// Namespaces and the root folder belong to a thread, so one locked thread
// enters each cell and leaves it again. A cell therefore costs no new runtime:
// its init is a bare fork that sleeps.
package guest

import (
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

type guest struct {
	// The cell thread alone uses the fields below it.
	*cellThread
	builder *builder
	disks   disks
	habits  habits
	cell    *cell
	// cellNumber is that of the last Prepare, and prepareErr its outcome.
	cellNumber int
	prepareErr error
	// step is the cell that waits for an Enter, if one does.
	step *cell

	// session is set once the cell is kept.
	session atomic.Pointer[session]

	mu sync.Mutex
	// freshInit is the init of a cell that waits for a job, or 0.
	freshInit int
	run       *run
}

// Serve answers workers until it fails.
func Serve() error {
	if err := errors.Join(startAfresh(), redirectLog(wire.RunDir)); err != nil {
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
	thread, err := startCellThread()
	if err != nil {
		return err
	}
	g := &guest{cellThread: thread, builder: builder, disks: disks{}}
	return g.accept(listener)
}

func (g *guest) accept(listener *wire.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return fmt.Errorf("accept: %w", err)
		}
		go func() { g.serve(next(conn)) }()
	}
}

// redirectLog sends stderr, and so any panic, to where the worker can read it.
func redirectLog(dir string) error {
	fd, err := unix.Open(path.Join(dir, wire.LogName), unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("open the log: %w", err)
	}
	defer wire.CloseAll(fd)
	return unix.Dup3(fd, 2, 0)
}

func (g *guest) handle(req wire.Request, fds []int, conn *wire.Conn, onCellThread runner) (reply wire.Reply, err error) {
	switch {
	case req.Session != nil:
		reply, err = g.serveSession(req.Session, fds)
	case req.Stage != nil && g.session.Load() != nil:
		err = onCellThread(func() (err error) {
			reply.Program, err = g.session.Load().stage(req.Stage, conn)
			return err
		})
	case req.Prepare != nil:
		err = onCellThread(func() error { return g.prepare(req.Prepare, fds) })
	case req.Enter != nil:
		err = onCellThread(func() error { return g.enter(req.Enter, fds) })
	case req.Stage != nil:
		err = onCellThread(func() (err error) {
			if req.Stage.Cell != g.cellNumber || !alive(g.swapFresh(0)) {
				return errors.New("the cell is not fresh")
			}
			g.cell.job, reply.Program, err = stage(req.Stage, g.habits.accounts(req.Stage), conn)
			return err
		})
	case req.Run != nil:
		reply.Exit, err = g.runOnce(req.Run, fds, onCellThread)
	case req.Listen != 0 && plain == nil:
		err = onCellThread(func() error { return g.builder.network.share(req.Listen, fds) })
	case req.Warm != nil:
		err = onCellThread(func() error {
			reply.Warmed = g.builder.interpreter.start(req.Warm, *g.habits.image)
			return nil
		})
	case req.File != nil && plain != nil:
		reply, err = g.servePlainFiles(req.File, conn)
	case req.File != nil:
		reply, err = g.serveFiles(req.File, conn)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if req.Kill != nil && g.run != nil && g.run.id == req.Kill.ID {
		g.run.stop(byRequest)
	}
	reply.Ready = alive(g.freshInit)
	return reply, err
}

// swapFresh sets freshInit, and returns what it was.
func (g *guest) swapFresh(pid int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	was := g.freshInit
	g.freshInit = pid
	return was
}

func (g *guest) prepare(p *wire.Prepare, fds []int) error {
	if p.Cell <= g.cellNumber {
		return g.prepareErr
	}
	g.cellNumber, g.prepareErr = p.Cell, g.replaceCell(p, fds)
	return g.prepareErr
}

func (g *guest) replaceCell(p *wire.Prepare, fds []int) error {
	g.swapFresh(0)
	if g.habits.pristine.restore(g.builder, g.cell, p) {
		g.swapFresh(g.cell.init)
		return nil
	}
	g.step = nil
	var last *stagedJob
	if g.cell != nil {
		last = g.cell.job
		if err := g.builder.destroy(g.cell); err != nil {
			return err
		}
		g.cell = nil
	}
	dir, err := g.disks.emptied(p, fds)
	if err != nil {
		return err
	}
	if p.Base != 0 {
		g.step = &cell{disk: dir, job: last}
		return nil
	}
	if g.cell, err = g.builder.build(dir, noMount); err != nil {
		return err
	}
	g.habits.warm()
	if p.Likely != nil {
		if g.cell.job, _, err = stage(p.Likely, g.habits.accounts(p.Likely), nil); err != nil {
			return fmt.Errorf("stage the likely job: %s", err.Error())
		}
	}
	g.habits.pristine.note(g.builder, g.cell, p)
	g.swapFresh(g.cell.init)
	return nil
}

// enter makes the cell of a job's later step.
func (g *guest) enter(e *wire.Enter, fds []int) error {
	step := g.step
	if e.Cell != g.cellNumber || step == nil {
		return g.prepareErr
	}
	if len(fds) != 1 {
		return errors.New("the cell's root was not sent")
	}
	g.step = nil
	if g.cell, g.prepareErr = g.builder.build(step.disk, fds[0]); g.prepareErr == nil {
		g.cell.job = step.job
	}
	return g.prepareErr
}

// runOnce starts the run unless it has started before, and waits for its end.
func (g *guest) runOnce(spec *wire.Run, fds []int, onCellThread runner) (*wire.Exit, error) {
	g.mu.Lock()
	first := g.run == nil || g.run.id != spec.ID
	if first {
		g.run = newRun(spec.ID)
	}
	r := g.run
	g.mu.Unlock()
	if first {
		g.swapFresh(0)
		_ = onCellThread(func() error { r.execute(g.builder, g.cell, spec, fds); return nil })
	}
	<-r.done
	return r.exit, r.err
}
