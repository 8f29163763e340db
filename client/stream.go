package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
)

const (
	// maxEventBytes is above a result with all the output that its build and cases
	// may keep, as both escaped text and base64.
	maxEventBytes = 20 * api.MaxCasesOutput
	// steadyAfter is the age from which a keep-alive shows a connection to be
	// sound. One that greets and then fails each time must not renew the patience.
	steadyAfter = 5 * time.Second
)

// Stream passes a job's output to onOutput, from the start, in order and once
// each, and returns the job when it is final. After a break it resumes where it
// was. When an idempotent job is tried again, events with a higher Attempt start
// again at offset 0. An error from onOutput ends the call and is returned as it is.
func (c *Client) Stream(ctx context.Context, id string, onOutput func(api.OutputEvent) error) (*api.JobInfo, error) {
	path, err := pathOf("job", "/v1/jobs/", id)
	if err != nil {
		return nil, err
	}
	s := stream{client: c, path: path + "/events", onOutput: onOutput}
	if err := c.retry(ctx, func(progress func()) error { return s.follow(ctx, progress) }); err != nil {
		return nil, err
	}
	return s.result, nil
}

// stream is what outlives one connection.
type stream struct {
	client   *Client
	path     string
	onOutput func(api.OutputEvent) error
	lastID   string
	result   *api.JobInfo
}

// follow reads one connection, up to the result.
func (s *stream) follow(ctx context.Context, progress func()) error {
	header := http.Header{"Accept": {"text/event-stream"}}
	if s.lastID != "" {
		header.Set("Last-Event-ID", s.lastID)
	}
	opened := time.Now()
	reply, err := s.client.send(ctx, request{method: http.MethodGet, path: s.path, header: header})
	if err != nil {
		return err
	}
	defer reply.Close()
	if kind := reply.response.Header.Get("Content-Type"); !strings.HasPrefix(kind, "text/event-stream") {
		return s.client.foreign("sent %s in place of an event stream", api.Quote(kind))
	}
	lines := bufio.NewScanner(reply)
	lines.Buffer(nil, maxEventBytes)
	// An event counts only at the empty line after it, so half of one is never seen.
	var e event
	for lines.Scan() && len(e.data) <= maxEventBytes {
		if len(lines.Bytes()) > 0 {
			e.add(lines.Bytes())
			continue
		}
		if err := s.handle(e); err != nil {
			return err
		}
		if s.result != nil {
			// Reading on to the end lets the connection be used again.
			stop := time.AfterFunc(10*time.Millisecond, func() { reply.cancel(nil) })
			_, _ = io.Copy(io.Discard, reply)
			stop.Stop()
			return nil
		}
		if e.name == "output" || time.Since(opened) >= steadyAfter {
			progress()
		}
		e = event{}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || len(e.data) > maxEventBytes:
		return s.client.foreign("sent an event of more than %d bytes", maxEventBytes)
	case err != nil:
		return err
	}
	return s.client.interrupted(errors.New("the stream ended before the result"))
}

// handle acts on one event. It passes over kinds that a later release may add.
func (s *stream) handle(e event) error {
	switch e.name {
	case "output":
		var output api.OutputEvent
		if err := json.Unmarshal(e.data, &output); err != nil {
			return s.client.foreign("sent a malformed output event: %v", err)
		}
		if err := s.onOutput(output); err != nil {
			return err
		}
	case "result":
		if json.Unmarshal(e.data, &s.result) != nil || s.result == nil || !s.result.Status.Final() {
			return s.client.foreign("sent a result event that is not a final job")
		}
	case "error":
		var body api.ErrorBody
		if json.Unmarshal(e.data, &body) != nil || body.Error == nil {
			return s.client.foreign("sent a malformed error event")
		}
		return classify(body.Error)
	}
	if e.id != "" {
		s.lastID = e.id
	}
	return nil
}

// event is one server-sent event. A keep-alive is one with no name.
type event struct {
	name, id string
	data     []byte
}

func (e *event) add(line []byte) {
	field, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(field) {
	case "event":
		e.name = string(value)
	case "id":
		e.id = string(value)
	case "data":
		e.data = append(append(e.data, value...), '\n')
	}
}
