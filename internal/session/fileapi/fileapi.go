//go:build linux

// Package fileapi answers the calls of workerrpc that reach the files of a session.
package fileapi

import (
	"errors"
	"io"
	"log/slog"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Handlers returns the handlers of the file calls. visit finds the session that a call
// names, or returns an *api.Error. done is called when the transfer has ended.
func Handlers(visit func(*workerrpc.Request) (s runner.Session, done func(), err error), log *slog.Logger) map[workerrpc.Route]workerrpc.Handler {
	handler := func(handle func(*call) error) workerrpc.Handler {
		return func(w http.ResponseWriter, r *workerrpc.Request) error {
			c := &call{w: w, r: r, query: query{values: r.URL.Query()}}
			session, done, err := visit(r)
			if err == nil {
				defer done()
				c.files = session.Files().Under(r.Policy.Paths)
				err = handle(c)
			}
			if err != nil {
				return c.explain(err, log)
			}
			return nil
		}
	}
	return map[workerrpc.Route]workerrpc.Handler{
		workerrpc.ReadFile:      handler((*call).read),
		workerrpc.WriteFile:     handler((*call).write),
		workerrpc.RemoveFile:    handler((*call).remove),
		workerrpc.AppendToFile:  handler((*call).append),
		workerrpc.MakeDirectory: handler((*call).mkdir),
		workerrpc.MoveFile:      handler((*call).move),
		workerrpc.StatFile:      handler((*call).stat),
		workerrpc.ListFiles:     handler((*call).list),
		workerrpc.GlobFiles:     handler((*call).glob),
		workerrpc.GrepFiles:     handler((*call).grep),
		workerrpc.ReadTree:      handler((*call).pack),
		workerrpc.WriteTree:     handler((*call).unpack),
	}
}

// call is one request.
type call struct {
	query
	w     http.ResponseWriter
	r     *workerrpc.Request
	files runner.Files
	// begun says that a download's status is sent.
	begun bool
}

// explain words a failure for the caller, unless it is too late for an error reply.
func (c *call) explain(err error, log *slog.Logger) *api.Error {
	if c.begun {
		panic(http.ErrAbortHandler) // only a broken connection can still say it
	}
	refusal, known := errors.AsType[*api.Error](err)
	if !known {
		if c.r.Context().Err() == nil {
			log.WarnContext(c.r.Context(), "a file call failed", "session", c.r.ID, "error", err)
		}
		return workerrpc.Interrupted("the session's sandbox did not finish the file call")
	}
	if refusal.Code == api.CodeFileTooLarge {
		refusal.Suggestion = "Read less at a time, or raise max_bytes."
	}
	return refusal
}

func (c *call) reply(v any, err error) error {
	if err == nil {
		workerrpc.Reply(c.w, v)
	}
	return err
}

func (c *call) setType(mediaType string) {
	c.w.Header().Set("Content-Type", mediaType)
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
}

// Read reads the request's body, and blames the caller if it breaks off.
func (c *call) Read(p []byte) (int, error) {
	n, err := c.r.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = api.NewError(api.CodeInvalidRequest, "the body broke off: %v", err).Suggest("Send the request again.")
	}
	return n, err
}

// Write writes a download, which can then no longer be refused.
func (c *call) Write(p []byte) (int, error) {
	c.begun = true
	return c.w.Write(p)
}
