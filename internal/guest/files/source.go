//go:build linux

package files

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// source is the folder that a snapshot is read from.
type source struct {
	root string
	// overlayPrefix starts the names of the overlay's own attributes. It is empty for a plain folder.
	overlayPrefix string
	// mountPoints are the runtime's folders at the top, which are no part of the snapshot.
	mountPoints []string
	// budget is nil in a guest, which has a limit of memory or no need of one.
	budget *nameBudget
}

// maxNameBytes bounds the memory that a container's files can make a worker hold for their names.
const maxNameBytes = 128 << 20

func sourceOf(call *wire.FileCall) source {
	if call.Folder != "" {
		return source{root: call.Folder}
	}
	return source{root: "/", overlayPrefix: "user.overlay."}
}

// SnapshotUpper is a Snapshot call for a container whose guest cannot see the overlay's upper folder. That
// folder is the calling thread's root, and the host's root has mounted the overlay. Ids are the host's.
func SnapshotUpper(ctx context.Context, segments *wire.Segments, body io.Writer) *wire.FileFault {
	upper := source{
		root: "/", overlayPrefix: "trusted.overlay.", budget: &nameBudget{left: maxNameBytes},
		mountPoints: []string{"dev", "proc", "sys", strings.TrimPrefix(wire.Home, "/")},
	}
	out := bufio.NewWriterSize(body, 32<<10)
	if err := cmp.Or(snapshot(ctx, upper, segments, out), out.Flush()); err != nil {
		return fault(err)
	}
	return nil
}

func (s source) isFolder() bool { return s.overlayPrefix == "" }

// opening returns a snapshot's first entry.
func (s source) opening() wire.Entry {
	entry := wire.Entry{Kind: wire.KindLayer, V: layerVersion}
	if s.isFolder() {
		entry.Text = "folder"
	}
	return entry
}

// showsAllChanges reports whether every change to a file gives it a new ctime, once settleWrites has been
// there. On tmpfs, for one, a write to mapped memory does not.
func (s source) showsAllChanges() bool {
	var stat unix.Statfs_t
	if unix.Statfs(s.root, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		return true
	}
	return false
}
