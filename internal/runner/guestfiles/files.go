//go:build linux

// Package guestfiles implements runner.Files with calls to a guest. The guest is not trusted, so every
// answer is bounded and checked here.
package guestfiles

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/jobspec"
)

const (
	searchTimeout = 30 * time.Second
	// maxListBytes holds the most paths that a call asks for, each of the greatest length.
	maxListBytes = 16 << 20
)

var (
	errTooMuch  = errors.New("the guest sent more than was asked for")
	errAnswered = errors.New("the guest has answered")
)

// Cell says whose files are meant.
type Cell struct {
	// Socket is where the guest listens.
	Socket string
	// Number keeps a late call from reaching a later cell. With 0, any cell is reached.
	Number  int
	Workdir string
	DiskMB  int64
	Storage Storage
	// Lasting, unless nil, is the disk of files that outlast a job. A change succeeds only once it is safe there.
	Lasting *disk.Disk
	// BeforeMove, unless nil, waits until a file may be moved. A snapshot could miss one that moves while it is taken.
	BeforeMove func(context.Context) (done func(), err error)
}

// Storage says where on the host a cell's files are. It is empty for a cell that its guest has made.
type Storage struct {
	// Upper is the upper folder of the overlay that is a container's root.
	Upper string
	// Folder is all of a cell that has no root of its own.
	Folder string
}

// Files implements runner.Files, where its methods are described. Each call has a connection of its own.
type Files struct {
	cell  Cell
	rules *pathrule.Rules
}

// New returns the files of a cell.
func New(cell Cell) Files { return Files{cell: cell} }

// Under implements runner.Files.
func (f Files) Under(rules *pathrule.Rules) runner.Files {
	f.rules = rules.In(f.cell.Workdir)
	return f
}

// Match implements runner.Files.
func (f Files) Match(ctx context.Context, glob string, limit int) (runner.Matches, error) {
	var body bytes.Buffer
	var found wire.Matches
	call := &wire.FileCall{Timeout: searchTimeout, Match: &wire.Match{Dir: f.cell.Workdir, Glob: glob, Limit: limit}}
	_, err := f.call(ctx, call, glob, nil, copyAtMost(&body, maxListBytes))
	if err == nil {
		err = codec.Unmarshal(body.Bytes(), &found)
	}
	if err == nil && max(len(found.Paths), len(found.Unsearched)) > limit {
		err = errTooMuch
	}
	if err != nil {
		return runner.Matches{}, err
	}
	matches := runner.Matches{Paths: found.Paths, Unsearched: map[string]*api.Error{}, More: found.More}
	for name, fault := range found.Unsearched {
		if fault != nil {
			matches.Unsearched[name] = fileError(name, fault)
		}
	}
	return matches, nil
}

// call has send write the request's body while receive reads all of the answer's.
// Either may be nil. If send fails, the guest sees a body that broke off.
func (f Files) call(ctx context.Context, call *wire.FileCall, name string, send func(io.Writer) error, receive func(io.Reader) error) (wire.Reply, error) {
	guest := guestclient.NewConn(f.cell.Socket)
	defer guest.Close()
	call.Cell, call.Rules, call.Path = f.cell.Number, f.rules, jobspec.Resolve(f.cell.Workdir, name)
	changes := call.Write != nil || call.Mkdir != nil || call.Move != nil || call.Remove != nil || call.Unpack
	if changes {
		f.cell.Lasting.Prepare()
	}
	if receive == nil {
		receive = copyAtMost(io.Discard, 0)
	}
	reply, err := guest.Exchange(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(wire.Request{File: call}); err != nil {
			return err
		}
		body := &requestBody{BodyWriter: conn.WriteBody()}
		if send == nil {
			if err := body.Close(); err != nil {
				return err
			}
			return receive(conn.ReadBody())
		}
		received := make(chan error, 1)
		go func() {
			err := receive(conn.ReadBody())
			body.answered.Store(true)
			if err != nil {
				_ = conn.SetDeadline(time.Now())
			}
			received <- err
		}()
		err := send(body)
		if err == nil || errors.Is(err, errAnswered) {
			err = body.Close()
		}
		if err != nil {
			_ = conn.SetDeadline(time.Now())
			return errors.Join(err, <-received)
		}
		return <-received
	})
	if err == nil && changes {
		err = f.cell.Lasting.Confirm()
	}
	if err != nil {
		return reply, err
	}
	return reply, callError(name, reply.FileFault)
}

// callError returns nil for a call that has no fault.
func callError(name string, fault *wire.FileFault) error {
	switch {
	case fault == nil:
		return nil
	case fault.Problem == wire.Changed:
		return runner.ErrFilesChanged
	}
	return fileError(name, fault)
}

// requestBody takes no more once the guest has answered, so a refusal comes at once.
type requestBody struct {
	wire.BodyWriter
	answered atomic.Bool
}

func (b *requestBody) Write(p []byte) (int, error) {
	if b.answered.Load() {
		return 0, errAnswered
	}
	return b.BodyWriter.Write(p)
}

func copyAtMost(w io.Writer, limit int64) func(io.Reader) error {
	return func(r io.Reader) error {
		if _, err := io.Copy(w, io.LimitReader(r, limit)); err != nil {
			return err
		}
		extra, err := io.Copy(io.Discard, io.LimitReader(r, 1))
		if extra > 0 {
			return errTooMuch
		}
		return err
	}
}

var fileCodes = map[wire.FileProblem]api.Code{
	wire.NotFound: api.CodeFileNotFound, wire.Denied: api.CodePermissionDenied, wire.IsDir: api.CodeIsADirectory,
	wire.NotDir: api.CodeNotADirectory, wire.NotRegular: api.CodeNotARegularFile, wire.TooLarge: api.CodeFileTooLarge,
	wire.DiskFull: api.CodeDiskFull, wire.Exists: api.CodeFileExists, wire.NotEmpty: api.CodeDirectoryNotEmpty,
	wire.Unsafe: api.CodeUnsafePath, wire.Invalid: api.CodeInvalidRequest,
}

func fileError(name string, fault *wire.FileFault) *api.Error {
	if fault.Rule != "" {
		return guestclient.PathDenied(name, fault.Rule, fault.Reason)
	}
	code, known := fileCodes[fault.Problem]
	if !known {
		code = api.CodeFileUnreadable
	}
	return api.NewError(code, "%s: %.200s", api.Quote(name), fault.Reason)
}
