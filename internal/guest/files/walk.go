//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

var kinds = map[uint32]wire.Kind{
	unix.S_IFREG: wire.KindFile, unix.S_IFDIR: wire.KindDir, unix.S_IFLNK: wire.KindSymlink, unix.S_IFIFO: wire.KindPipe,
	unix.S_IFSOCK: wire.KindSocket, unix.S_IFCHR: wire.KindDevice, unix.S_IFBLK: wire.KindDevice,
}

// node is a file as it was seen.
type node struct {
	wire.Entry
	// full is the path to open. The entry's is relative to the top of the search.
	full string
	stat unix.Stat_t
	// guard hides files below it.
	guard guard
	// budget bounds a walk below it.
	budget *nameBudget
}

// nameBudget is how many more bytes a walk may hold for names. A nil one has no bound.
type nameBudget struct{ left int }

var errTooManyNames = &wire.FileFault{Problem: wire.TooLarge, Reason: "there are too many files in one folder, or too many with several names"}

// nameCost includes what is needed to find the name again.
func nameCost(name string) int { return len(name) + 48 }

// spend reports whether there was room.
func (b *nameBudget) spend(names ...string) bool {
	for i := 0; b != nil && i < len(names); i++ {
		b.left -= nameCost(names[i])
	}
	return b == nil || b.left >= 0
}

func (b *nameBudget) refund(names []string) {
	for i := 0; b != nil && i < len(names); i++ {
		b.left += nameCost(names[i])
	}
}

func (n *node) describe() {
	n.Kind, n.Mode, n.UID, n.GID = kinds[n.stat.Mode&unix.S_IFMT], n.stat.Mode&0o7777, n.stat.Uid, n.stat.Gid
	n.Seconds, n.Nanos = n.stat.Mtim.Unix()
	if n.Kind == wire.KindFile {
		n.Size = n.stat.Size
	}
}

// lookUp describes the file at full under the given name.
func lookUp(full, name string, follow bool) (n node, err error) {
	n.full, n.Path = full, name
	if follow {
		err = unix.Stat(full, &n.stat)
	} else {
		err = unix.Lstat(full, &n.stat)
	}
	if err != nil {
		return n, err
	}
	n.describe()
	if n.Kind == wire.KindSymlink {
		n.Target, err = os.Readlink(full)
	}
	return n, err
}

// names returns what a folder has, in order.
func names(dir string) ([]string, error) { return namesWithin(dir, nil) }

// namesWithin spends the budget on all the names that it returns, also with an error.
func namesWithin(dir string, budget *nameBudget) (found []string, _ error) {
	// Without the flag, a pipe in the folder's place would block for ever.
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for err == nil {
		var more []string
		more, err = file.Readdirnames(1024)
		more = slices.DeleteFunc(more, isUnfinished)
		found = append(found, more...)
		if !budget.spend(more...) {
			err = errTooManyNames
		}
	}
	slices.Sort(found)
	if errors.Is(err, io.EOF) {
		return found, nil
	}
	return found, err
}

// child looks at a name in a folder. It reports false for one that has gone since
// the folder was read or that the rules hide, and puts any other failure in the entry.
func (n *node) child(name string) (child node, there bool) {
	child, err := n.guard.lookUp(path.Join(n.full, name), false)
	child.Path, child.budget = path.Join(n.Path, name), n.budget
	if err != nil {
		child.Fault = fault(err)
	}
	return child, !errors.Is(err, unix.ENOENT) && (err == nil || child.Fault.Rule == "")
}

// walk visits top and all below it, each folder before its content, and follows
// no link. A folder that cannot be read is visited with a Fault. For fs.SkipDir
// it leaves out what the folder has.
func walk(ctx context.Context, top node, visit func(node) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var content []string
	if top.Kind == wire.KindDir {
		var err error
		content, err = namesWithin(top.full, top.budget)
		defer top.budget.refund(content)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			top.Fault = fault(err)
		}
	}
	if err := visit(top); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range content {
		if child, there := top.child(name); there {
			if err := walk(ctx, child, visit); err != nil {
				return err
			}
		}
	}
	return nil
}
