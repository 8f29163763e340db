package dispatcher

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/results"
)

const (
	keepAliveInterval = 10 * time.Second
	eventIDFormat     = "%d-%d-%d"
)

func (c *call) followJob() error {
	ref, err := c.job()
	if err != nil {
		return err
	}
	var from Position
	if id := c.r.Header.Get("Last-Event-ID"); id != "" {
		_, err := fmt.Sscanf(id, eventIDFormat, &from.Attempt, &from.Stdout, &from.Stderr)
		if err != nil || eventID(from) != id || min(from.Stdout, from.Stderr) < 0 {
			return api.Invalid("Last-Event-ID", "is %s, which no event has", api.Quote(id)).Suggest("Send the id of an event as it came, or none to start again.")
		}
	}
	events := &eventWriter{w: c.w}
	info, err := c.Follow(c.ctx, ref, from, events)
	switch {
	case err == nil:
		_ = events.send("", "result", info)
	case !events.started:
		return err
	case !events.broken:
		_ = events.send("", "error", api.ErrorBody{Error: c.Explain(c.ctx, err)})
	}
	return nil
}

func eventID(p Position) string { return fmt.Sprintf(eventIDFormat, p.Attempt, p.Stdout, p.Stderr) }

// eventWriter sends server-sent events.
type eventWriter struct {
	w               http.ResponseWriter
	started, broken bool
	lastWrite       time.Time
}

func (e *eventWriter) Output(chunk *results.Chunk, after Position) error {
	event := api.OutputEvent{Attempt: after.Attempt, Stream: chunk.Stream, Offset: chunk.Offset}
	event.SetData(chunk.Data)
	return e.send(eventID(after), "output", event)
}

func (e *eventWriter) CaughtUp() error {
	if time.Since(e.lastWrite) < keepAliveInterval {
		return nil
	}
	return e.write(": keep-alive\n\n")
}

func (e *eventWriter) send(id, name string, body any) error {
	data, err := json.Marshal(body, jsonOptions)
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
	_, err := io.WriteString(replyWriter{e.w}, text)
	if err == nil {
		err = http.NewResponseController(e.w).Flush()
	}
	e.broken, e.lastWrite = err != nil, time.Now()
	return err
}
