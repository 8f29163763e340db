//go:build linux

package cell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/privileges"
	"github.com/sandq/sandq/internal/guest/wire"
)

// view is a cell's root file system without /proc, /dev or /sys. File calls run on threads that are
// confined to it, so no link can lead them anywhere else.
type view struct {
	root int
	// noFollowRoot, unless 0, is the root for calls with path rules.
	noFollowRoot int
	// ctx ends when the view is closed.
	ctx    context.Context
	cancel context.CancelFunc
	calls  sync.WaitGroup
}

// fileAccess is where one file call runs, and as whom.
type fileAccess struct {
	view *view
	user accounts.User
	// root is the call's root folder. For a snapshot, layer replaces it: the path of the overlay's
	// upper layer, from the sandbox's root.
	root  int
	layer string
}

// accessFiles counts one more call in the cell's view.
func (c *cell) accessFiles(call *wire.FileCall) (fileAccess, error) {
	access := fileAccess{user: accounts.User{Groups: []uint32{0}}}
	switch {
	case call.Snapshot:
		access.layer = c.upperLayer("")
	case call.Restore:
	case c.job == nil:
		return access, errors.New("no job is staged")
	default:
		access.user = c.job.User
	}
	if c.view == nil {
		clone, err := cloneRoot()
		if err != nil {
			return access, fmt.Errorf("open the cell's root: %w", err)
		}
		c.view = &view{root: clone}
		c.view.ctx, c.view.cancel = context.WithCancel(context.Background())
	}
	access.view = c.view
	access.root = c.view.root
	if call.Rules != nil {
		if c.view.noFollowRoot == 0 {
			c.view.noFollowRoot = openNoFollowRoot()
		}
		access.root = cmp.Or(c.view.noFollowRoot, c.view.root)
	}
	c.view.calls.Add(1)
	return access, nil
}

// upperLayer returns where the cell's changes to a folder are, from the sandbox's root.
func (c *cell) upperLayer(dir string) string { return "." + c.disk + "/upper" + dir }

// closeView returns once no file call holds the cell's root.
func (c *cell) closeView() {
	v := c.view
	if v == nil {
		return
	}
	c.view = nil
	v.cancel()
	v.calls.Wait()
	wire.CloseAll(v.root)
	if v.noFollowRoot != 0 {
		wire.CloseAll(v.noFollowRoot)
	}
}

func cloneRoot() (int, error) {
	return unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
}

// openNoFollowRoot returns a view's root on which the kernel follows no link, as path rules need. It is 0
// where there can be none, and such calls are then refused.
func openNoFollowRoot() int {
	clone, err := cloneRoot()
	if err != nil {
		return 0
	}
	if unix.MountSetattr(clone, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSYMFOLLOW}) != nil {
		wire.CloseAll(clone)
		return 0
	}
	return clone
}

// run does the call's work on a thread that has the call's root and user.
func (a fileAccess) run(sandboxRoot int, work func()) error {
	defer a.view.calls.Done()
	err := guest.OnDisposableThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		err := errors.Join(a.enter(sandboxRoot), privileges.UseFileRights(a.user))
		if err == nil {
			work()
		}
		// A thread lets go of its root only some time after its goroutine has ended.
		return errors.Join(err, changeRoot(sandboxRoot))
	})
	if err != nil {
		return fmt.Errorf("visit the cell: %w", err)
	}
	return nil
}

func (a fileAccess) enter(sandboxRoot int) error {
	if a.layer == "" {
		return changeRoot(a.root)
	}
	layer, err := unix.Openat(sandboxRoot, a.layer, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer wire.CloseAll(layer)
	return changeRoot(layer)
}

func changeRoot(dir int) error {
	if err := unix.Fchdir(dir); err != nil {
		return err
	}
	return unix.Chroot(".")
}
