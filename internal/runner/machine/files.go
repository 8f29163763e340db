//go:build linux

package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
	"github.com/sandq/sandq/internal/runner"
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

// Files reaches the files of a cell, with the rights of its user. It is safe for
// concurrent use. An *api.Error is about a file, and any other about the sandbox.
type Files struct {
	socket, workdir string
	cell            int
	diskMB          int64
	rules           *pathrule.Rules
}

// Under returns the files as path rules, which may be nil, let callers reach them.
func (f Files) Under(rules *pathrule.Rules) runner.Files {
	f.rules = rules.In(f.workdir)
	return f
}

// Files returns the files of the present cell. All but Snapshot and Restore need a staged job.
func (s *Sandbox) Files() runner.Files {
	return Files{socket: s.link.path, workdir: s.workdir, cell: s.cell, diskMB: s.diskMB}
}

// Match finds up to most files.
func (f Files) Match(ctx context.Context, glob string, most int) (runner.Matches, error) {
	var body bytes.Buffer
	var found wire.Matches
	call := &wire.FileCall{Timeout: searchTimeout, Match: &wire.Match{Dir: f.workdir, Glob: glob, Most: most}}
	_, err := f.call(ctx, call, glob, nil, copyAtMost(&body, maxListBytes))
	if err == nil {
		err = codec.Unmarshal(body.Bytes(), &found)
	}
	if err == nil && max(len(found.Paths), len(found.Unsearched)) > most {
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
	l := link{path: f.socket}
	defer l.close()
	call.Cell, call.Rules, call.Path = f.cell, f.rules, resolve(f.workdir, name)
	if receive == nil {
		receive = copyAtMost(io.Discard, 0)
	}
	reply, err := l.exchange(ctx, func(conn *wire.Conn) error {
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
			if body.answered.Store(true); err != nil {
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
	if err == nil && reply.FileFault != nil {
		err = fileError(name, reply.FileFault)
	}
	return reply, err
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

func copyAtMost(w io.Writer, most int64) func(io.Reader) error {
	return func(r io.Reader) error {
		if _, err := io.Copy(w, io.LimitReader(r, most)); err != nil {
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
		return pathDenied(name, fault.Rule, fault.Reason)
	}
	code, known := fileCodes[fault.Problem]
	if !known {
		code = api.CodeFileUnreadable
	}
	return api.NewError(code, "%s: %.200s", api.Quote(name), fault.Reason)
}

func pathDenied(name, rule, reason string) *api.Error {
	refusal := api.NewError(api.CodePathDenied, "%s: %.400s", api.Quote(name), reason)
	refusal.Details.Rule = fmt.Sprintf("%.64s", rule)
	return refusal
}
