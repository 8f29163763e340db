//go:build linux

package guestclient

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// Stage sends the results of jobspec.Stage, and returns the path at which the guest saved the job's
// program. If the guest refuses the job, the error is an *api.Error.
func (c *Conn) Stage(ctx context.Context, spec *wire.Stage, contents []runner.File) (program string, err error) {
	reply, err := c.Exchange(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(wire.Request{Stage: spec}); err != nil {
			return err
		}
		return sendContents(ctx, conn, contents)
	})
	if err != nil {
		return "", err
	}
	if reply.Refusal != nil {
		return "", refusalError(reply.Refusal)
	}
	return reply.Program, nil
}

func sendContents(ctx context.Context, w io.Writer, files []runner.File) error {
	for _, file := range files {
		content, err := file.Open(ctx)
		if err != nil {
			return err
		}
		_, err = io.CopyN(w, content, file.Size)
		if err := errors.Join(err, content.Close()); err != nil {
			return fmt.Errorf("send %s: %w", api.Quote(file.Path), err)
		}
	}
	return nil
}

func refusalError(r *wire.Refusal) *api.Error {
	if r.Rule != "" {
		return PathDenied(r.Name, r.Rule, r.Reason).At("files")
	}
	name := api.Quote(r.Name)
	switch r.Subject {
	case wire.SubjectUser:
		return api.NewError(api.CodeUnknownUser, "cannot run as %s: %.200s", name, r.Reason).At("user")
	case wire.SubjectCwd:
		return api.NewError(api.CodeCwdNotFound, "cannot start in the folder %s: %.200s", name, r.Reason).At("cwd")
	default:
		return api.NewError(api.CodeFileNotWritten, "cannot write %s: %.200s", name, r.Reason).At("files")
	}
}

// PathDenied returns the error for a file that a path rule has denied.
func PathDenied(name, rule, reason string) *api.Error {
	refusal := api.NewError(api.CodePathDenied, "%s: %.400s", api.Quote(name), reason)
	refusal.Details.Rule = fmt.Sprintf("%.64s", rule)
	return refusal
}
