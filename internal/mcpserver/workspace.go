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

	// mu makes calls wait while one acquires.
	mu sync.Mutex
	id string
}

// sandbox is what a tool needs.
type sandbox struct {
	client    *client.Client
	id        string
	maxOutput int
}

func (b sandbox) files() client.Files { return b.client.Files(b.id) }

// open also returns what the model must know before it reads the reply.
func (w *workspace) open(ctx context.Context) (box sandbox, notice string, err error) {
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
			return box, "", err
		}
		w.id = session.ID
		if session.Created && session.Replaced != "" {
			notice = "This sandbox is new: the files and variables of the earlier one are gone."
		}
	}
	return sandbox{w.client, w.id, w.maxOutput}, notice, nil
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
			w.id = ""
		}
		remedy = "Its files, processes and variables are gone. The next call gets a new sandbox."
	}
	return fmt.Sprintf("%s: %s. %s", refusal.Code, refusal.Message, remedy)
}

// close deletes the session, or parks one that has a key.
func (w *workspace) close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.id != "" && w.request.Key != "":
		_, err = w.client.ReleaseSession(ctx, w.id)
	case w.id != "":
		_, err = w.client.DeleteSession(ctx, w.id)
	case w.request.ID != "" && w.request.Key == "":
		_, _ = w.client.DeleteSession(ctx, w.request.ID) // it may never have been made
	}
	return err
}
