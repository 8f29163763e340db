//go:build linux

package guestfiles

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/files"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// readUpper reads a snapshot from the upper folder of a container's overlay, as the guest of a cell would.
// The container's own guest sees only the whole root, and could not tell what has changed.
func readUpper(ctx context.Context, upper string, segments *wire.Segments, use func(wire.Entry, io.Reader) error) error {
	from, to := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		var fault *wire.FileFault
		err := confine(upper, func() { fault = files.SnapshotUpper(ctx, segments, to) })
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = callError("the snapshot", fault)
		}
		_ = to.CloseWithError(err)
	}()
	defer func() {
		_ = from.Close()
		<-done
	}()
	for entries := wire.ReadEntries(from); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(withSandboxIDs(entry), entries)
		}
		if err != nil {
			return err
		}
	}
}

// confine does some work with dir as the root of the calling goroutine, which must end afterwards. The
// container's processes may be running, and may put a link in the place of any folder. The root is a mount
// that is attached nowhere, so no path leads out of it, not even from a folder that has been moved away.
func confine(dir string, work func()) error {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// Go never ends the first thread, so that would keep its new root. While it waits here, no other goroutine gets it.
		defer runtime.UnlockOSThread()
		done := make(chan error)
		go func() { done <- confine(dir, work) }()
		return <-done
	}
	root, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return fmt.Errorf("open the container's files: %w", err)
	}
	defer wire.CloseAll(root)
	err = unix.Unshare(unix.CLONE_FS)
	if err == nil {
		err = unix.Fchdir(root)
	}
	if err == nil {
		err = unix.Chroot(".")
	}
	if err != nil {
		return fmt.Errorf("enter the container's files: %w", err)
	}
	work()
	return nil
}

// withSandboxIDs replaces the host's ids of users and groups, wherever an entry has them.
func withSandboxIDs(entry wire.Entry) wire.Entry {
	if entry.Path == "" || entry.Kind == wire.KindDeleted {
		return entry
	}
	entry.UID, entry.GID = hostids.FromHost(entry.UID), hostids.FromHost(entry.GID)
	for name, value := range entry.Xattrs {
		if strings.HasPrefix(name, "system.posix_acl_") {
			translateACL(value)
		} else if name == "security.capability" {
			entry.Xattrs[name] = withoutRootID(value)
		}
	}
	return entry
}

// translateACL changes an access control list in place. It is a version, and then rules of a tag, rights and an id.
func translateACL(acl []byte) {
	const headerBytes, ruleBytes, namedUser, namedGroup = 4, 8, 0x02, 0x08
	for at := headerBytes; at+ruleBytes <= len(acl); at += ruleBytes {
		if tag, id := binary.LittleEndian.Uint16(acl[at:]), acl[at+4:]; tag == namedUser || tag == namedGroup {
			binary.LittleEndian.PutUint32(id, hostids.FromHost(binary.LittleEndian.Uint32(id)))
		}
	}
}

// withoutRootID returns a file's capabilities as a sandbox sees them. The host sees revision 3, which is
// revision 2 and then the id of the root who has set them.
func withoutRootID(capabilities []byte) []byte {
	const revisionAt, revision2Bytes = 3, 20
	if len(capabilities) <= revision2Bytes {
		return capabilities
	}
	capabilities[revisionAt] = 2
	return capabilities[:revision2Bytes]
}
