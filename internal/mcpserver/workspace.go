package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// cleanUpTimeout bounds a call that must be made although its caller has gone.
const cleanUpTimeout = 10 * time.Second

// workspace is one connection's session, which is acquired at its first call.
type workspace struct {
	client    *client.Client
	request   api.SessionRequest
	maxOutput int
	// temporary says that the session ends with the connection.
	temporary bool
	notices   notices

	// mu makes calls wait while one acquires.
	mu sync.Mutex
	id string
	// gone is the id of a session that has ended or was lost, until another replaces it.
	gone string
}

// newWorkspace gives even a temporary session a key, since only a key restores the files of one that is lost.
// It sets no lifetime, which could end under a connection that is still open.
func newWorkspace(cfg Config) *workspace {
	w := &workspace{client: cfg.Client, request: cfg.Session, maxOutput: cfg.MaxOutput, temporary: cfg.Session.Key == ""}
	if w.temporary {
		w.request.Key = "mcp-" + api.NewID()
	}
	return w
}

// sandbox is what a tool needs.
type sandbox struct {
	client    *client.Client
	id        string
	maxOutput int
	notices   *notices
}

func (b sandbox) files() client.Files { return b.client.Files(b.id) }

func (w *workspace) open(ctx context.Context) (box sandbox, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.id == "" {
		if w.request.ID == "" { // so that a call which was given up leaves no second session
			w.request.ID = api.NewID()
		}
		session, err := w.client.AcquireSession(ctx, w.request)
		if ctx.Err() == nil {
			w.request.ID = ""
		}
		if err != nil {
			return box, err
		}
		if session.Replaced != "" || w.gone != "" {
			w.notices.add(replacementNotice(session))
		}
		w.id, w.gone = session.ID, ""
	}
	return sandbox{w.client, w.id, w.maxOutput, &w.notices}, nil
}

func (w *workspace) session() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.id
}

// explain gives an error with its remedy, and forgets a session that is over.
func (w *workspace) explain(box sandbox, err error) string {
	refusal, typed := errors.AsType[*api.Error](err)
	if !typed {
		return err.Error()
	}
	remedy := refusal.Suggestion
	if refusal.Code == api.CodeSessionLost || refusal.Code == api.CodeSessionEnded || refusal.Code == api.CodeSessionNotFound {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.id == box.id {
			w.id, w.gone = "", box.id
		}
		remedy = "Its files, processes and variables are gone. The next call gets a new sandbox."
		if refusal.Code == api.CodeSessionLost {
			remedy = "Its processes and variables are gone. The next call gets a new sandbox, and says which files could be restored."
		}
	}
	return fmt.Sprintf("%s: %s. %s", refusal.Code, refusal.Message, remedy)
}

// close deletes a temporary session, and parks any other.
func (w *workspace) close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.id != "" && w.temporary:
		_, err = w.client.DeleteSession(ctx, w.id)
	case w.id != "":
		_, err = w.client.ReleaseSession(ctx, w.id)
	case w.temporary:
		// The first may never have been made. The second may have left a checkpoint.
		for _, id := range []string{w.request.ID, w.gone} {
			if id != "" {
				_, _ = w.client.DeleteSession(ctx, id)
			}
		}
	}
	return err
}
