//go:build linux

// Package files carries out file calls. It uses plain paths, so its caller must
// be a thread that has the cell's root and the user's rights, and nothing more.
package files

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

// Serve carries out a call. Whatever goes wrong is in the reply.
func Serve(ctx context.Context, call *wire.FileCall, in io.Reader, body io.Writer) (reply wire.Reply) {
	if call.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, call.Timeout)
		defer cancel()
	}
	out := bufio.NewWriterSize(body, 32<<10)
	if err := cmp.Or(serve(ctx, call, in, out), out.Flush()); err != nil {
		reply.FileFault = fault(err)
	}
	return reply
}

func serve(ctx context.Context, call *wire.FileCall, in io.Reader, out io.Writer) error {
	describe := func(n node, err error) error {
		if err != nil {
			return err
		}
		return wire.WriteEntry(out, n.Entry)
	}
	g := guard{call.Rules}
	if err := g.checkMount(); err != nil {
		return err
	}
	switch name := call.Path; {
	case call.Match != nil:
		return match(ctx, g, call.Match, out)
	case call.Read != nil:
		return read(ctx, g, name, call.Read, out)
	case call.Write != nil:
		return describe(write(g, name, call.Write, in))
	case call.Stat != nil:
		return describe(g.lookUp(name, call.Stat.Follow))
	case call.Mkdir != nil:
		return describe(mkdir(g, name, call.Mkdir))
	case call.Move != nil:
		return describe(move(ctx, g, name, call.Move))
	case call.Remove != nil:
		return describe(remove(ctx, g, name, call.Remove))
	case call.Search != nil:
		return search(ctx, g, name, call.Search, out)
	case call.Pack != nil:
		return pack(ctx, g, name, call.Pack, out)
	case call.Unpack:
		return unpack(g, name, wire.ReadEntries(in), out)
	case call.Snapshot:
		return snapshot(ctx, sourceOf(call), call.Segments, out)
	case call.Restore:
		return restore(sourceOf(call), wire.ReadEntries(in))
	}
	return errors.New("the call has no operation")
}

var errNotRegular = &wire.FileFault{Problem: wire.NotRegular, Reason: "it is not a regular file"}

var problems = map[syscall.Errno]wire.FileProblem{
	unix.ENOENT: wire.NotFound, unix.EACCES: wire.Denied, unix.EPERM: wire.Denied,
	unix.EISDIR: wire.IsDir, unix.ENOTDIR: wire.NotDir, unix.ENXIO: wire.NotRegular,
	unix.ENOSPC: wire.DiskFull, unix.EFBIG: wire.DiskFull, unix.EEXIST: wire.Exists, unix.ENOTEMPTY: wire.NotEmpty,
}

func fault(err error) *wire.FileFault {
	if known, ok := errors.AsType[*wire.FileFault](err); ok {
		return known
	}
	if denial, ok := errors.AsType[*pathrule.Denial](err); ok {
		return &wire.FileFault{Problem: wire.Denied, Reason: denial.Reason, Rule: denial.Rule}
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return &wire.FileFault{Problem: wire.Unreadable, Reason: err.Error()}
	}
	if problem, known := problems[errno]; known {
		return &wire.FileFault{Problem: problem, Reason: errno.Error()}
	}
	return &wire.FileFault{Problem: wire.Unreadable, Reason: errno.Error()}
}

// openRegular never waits for the other end of a pipe.
func openRegular(name string, flags int) (*os.File, node, error) {
	n := node{full: name}
	file, err := os.OpenFile(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o644)
	if err != nil {
		return nil, n, err
	}
	err = unix.Fstat(int(file.Fd()), &n.stat)
	if err == nil {
		n.describe()
		err = n.mustBeRegular()
	}
	if err != nil {
		_ = file.Close()
		return nil, n, err
	}
	return file, n, nil
}

func (n *node) mustBeRegular() error {
	switch n.Kind {
	case wire.KindFile:
		return nil
	case wire.KindDir:
		return unix.EISDIR
	}
	return errNotRegular
}
