package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

const (
	keepAliveInterval = 10 * time.Second
	eventIDFormat     = "%d-%d-%d"
)

func (h jobHandlers) follow(ctx context.Context, r *router.Request) error {
	from, err := parseEventID(r.HTTP.Header.Get("Last-Event-ID"))
	if err != nil {
		return err
	}
	events := &eventWriter{w: r.Stream()}
	info, err := h.jobs.Follow(ctx, r.Caller, r.PathValue("id"), from, events)
	refusal, failed := errors.AsType[*api.Error](err)
	switch {
	case !failed:
		_ = events.send("", "result", info)
	case !events.started:
		return refusal
	case !events.broken:
		_ = events.send("", "error", api.ErrorBody{Error: refusal})
	}
	return nil
}

func eventID(p joboutput.Position) string {
	return fmt.Sprintf(eventIDFormat, p.Attempt, p.Stdout, p.Stderr)
}

// parseEventID takes an empty id for the start of the output.
func parseEventID(id string) (p joboutput.Position, err error) {
	if id == "" {
		return p, nil
	}
	_, err = fmt.Sscanf(id, eventIDFormat, &p.Attempt, &p.Stdout, &p.Stderr)
	if err != nil || eventID(p) != id || min(p.Stdout, p.Stderr) < 0 {
		return p, api.Invalid("Last-Event-ID", "is %s, which no event has", api.Quote(id)).Suggest("Send the id of an event as it came, or none to start again.")
	}
	return p, nil
}

// eventWriter is a control.Follower that sends server-sent events.
type eventWriter struct {
	w               http.ResponseWriter
	started, broken bool
	lastWrite       time.Time
}

func (e *eventWriter) Output(event api.OutputEvent, after joboutput.Position) error {
	return e.send(eventID(after), "output", event)
}

func (e *eventWriter) CaughtUp() error {
	if time.Since(e.lastWrite) < keepAliveInterval {
		return nil
	}
	return e.write(": keep-alive\n\n")
}

func (e *eventWriter) send(id, name string, body any) error {
	data, err := json.Marshal(body, control.JSONOptions)
	if err != nil {
		return err
	}
	if id != "" {
		id = "id: " + id + "\n"
	}
	return e.write(id + "event: " + name + "\ndata: " + string(data) + "\n\n")
}

func (e *eventWriter) write(text string) error {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", string(eventStream))
		e.w.Header().Set("Cache-Control", "no-store")
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	_, err := io.WriteString(e.w, text)
	if err == nil {
		err = http.NewResponseController(e.w).Flush()
	}
	e.lastWrite = time.Now()
	if err != nil {
		e.broken = true
		return api.NewError(api.CodeUnavailable, "the request was cut short") // which is no failure of ours
	}
	return nil
}
