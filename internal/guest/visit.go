//go:build linux

package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/files"
	"github.com/sandq/sandq/internal/guest/wire"
)

// view is a cell's root file system without /proc, /dev or /sys. File calls run
// on threads that are confined to it, so no link can lead them anywhere else.
type view struct {
	root   int
	user   user
	ctx    context.Context
	end    context.CancelFunc
	visits sync.WaitGroup
}

// admit runs on the cell thread, and counts one more visit.
func (c *cell) admit() (*view, error) {
	if c == nil || c.job == nil {
		return nil, errors.New("no job is staged")
	}
	if c.view == nil {
		root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return nil, fmt.Errorf("open the cell's root: %w", err)
		}
		c.view = &view{root: root, user: c.job.user}
		c.view.ctx, c.view.end = context.WithCancel(context.Background())
	}
	c.view.visits.Add(1)
	return c.view, nil
}

// close returns once nothing holds the cell's root through the view.
func (v *view) close() {
	v.end()
	v.visits.Wait()
	wire.CloseAll(v.root)
}

func (g *guest) serveFiles(call *wire.FileCall, conn *wire.Conn) (reply wire.Reply, err error) {
	in, out := conn.ReadBody(), conn.WriteBody()
	var v *view
	if err = g.onCellThread(func() (err error) { v, err = g.cell.admit(); return err }); err == nil {
		// A worker that has stalled must not keep the cell alive.
		stop := context.AfterFunc(v.ctx, func() { _ = conn.Close() })
		err = v.visit(g.builder.root, func() { reply = files.Serve(v.ctx, call, in, out) })
		stop()
	}
	_, _ = io.Copy(io.Discard, in) // if the connection has broken, the reply fails too
	_ = out.Close()
	return reply, err
}

// visit runs work on a thread of its own, which ends with it.
func (v *view) visit(home int, work func()) error {
	done := make(chan error, 1)
	go func() {
		defer v.visits.Done()
		runtime.LockOSThread()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- err
			return
		}
		err := errors.Join(changeRoot(v.root), v.user.assume())
		if err == nil {
			work()
		}
		// A thread lets go of its root only some time after its goroutine has ended.
		done <- errors.Join(err, changeRoot(home))
	}()
	if err := <-done; err != nil {
		return fmt.Errorf("visit the cell: %w", err)
	}
	return nil
}

func changeRoot(dir int) error {
	if err := unix.Fchdir(dir); err != nil {
		return err
	}
	return unix.Chroot(".")
}

// assume gives this thread alone the rights that the user has to files. The
// kernel takes the capabilities over files from any user but root.
func (u user) assume() error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(u.groups)), uintptr(unsafe.Pointer(&u.groups[0])), 0); errno != 0 {
		return errno
	}
	return errors.Join(unix.Setfsgid(int(u.gid)), unix.Setfsuid(int(u.uid)))
}
