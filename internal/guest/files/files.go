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
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Serve carries out a call. Whatever goes wrong is in the reply.
func Serve(ctx context.Context, call *wire.FileCall, in io.Reader, body io.Writer) (reply wire.Reply) {
	if call.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, call.Timeout)
		defer cancel()
	}
	out := bufio.NewWriterSize(body, 32<<10)
	err := errors.New("the call has no operation")
	switch {
	case call.Match != nil:
		err = match(ctx, call.Match, out)
	case call.Read != nil:
		reply.Mode, err = read(call.Read, out)
	case call.Snapshot:
		err = snapshot(ctx, "/", out)
	case call.Restore:
		err = restore("/", wire.ReadEntries(in))
	}
	if err = cmp.Or(err, out.Flush()); err != nil {
		reply.FileFault = fault(err)
	}
	return reply
}

var problems = map[syscall.Errno]wire.FileProblem{
	unix.ENOENT: wire.NotFound, unix.EACCES: wire.Denied, unix.EPERM: wire.Denied,
	unix.EISDIR: wire.IsDir, unix.ENOTDIR: wire.NotDir, unix.ENXIO: wire.NotRegular,
	unix.ENOSPC: wire.DiskFull, unix.EFBIG: wire.DiskFull,
}

func fault(err error) *wire.FileFault {
	if known, ok := errors.AsType[*wire.FileFault](err); ok {
		return known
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
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = unix.EISDIR
	case !info.Mode().IsRegular():
		err = &wire.FileFault{Problem: wire.NotRegular, Reason: "it is not a regular file"}
	default:
		return file, info, nil
	}
	_ = file.Close()
	return nil, nil, err
}

func read(call *wire.Read, out io.Writer) (mode uint32, err error) {
	file, info, err := openRegular(call.Path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if info.Size() > call.Most {
		return 0, &wire.FileFault{Problem: wire.TooLarge, Reason: "it is too large"}
	}
	_, err = io.CopyBuffer(out, io.LimitReader(file, call.Most), make([]byte, min(info.Size()+1, 256<<10)))
	return uint32(info.Mode().Perm()), err
}
