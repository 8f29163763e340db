package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
)

const (
	feedBytes = 1 << 20
	// feedSlack is a job's time to read one piece.
	feedSlack = 24 * time.Hour
)

// Feed writes all of source to the stdin of a background job, as fast as the job
// reads, and then closes that stdin if end is set. It returns how many bytes the
// job is known to have been given. No byte is ever sent twice: after a break, the
// error is call_interrupted.
func (c *Client) Feed(ctx context.Context, id string, source io.Reader, end bool) (fed int64, err error) {
	path, err := pathOf("job", "/v1/jobs/", id)
	if err != nil {
		return 0, err
	}
	send := func(data []byte, query url.Values) error {
		r := post(path+"/stdin", data)
		r.header.Set("Content-Type", "application/octet-stream")
		r.query, r.slack = query, feedSlack
		_, err := fetchOnce[api.Fed](ctx, c, r)
		return err
	}
	for buffer := make([]byte, feedBytes); err == nil; {
		var n int
		n, err = source.Read(buffer)
		if n > 0 {
			if err := send(buffer[:n], nil); err != nil {
				return fed, err
			}
			fed += int64(n)
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return fed, err
	case !end:
		return fed, nil
	}
	err = send(nil, url.Values{"close": {"true"}})
	if fed > 0 && (hasErrorCode(err, api.CodeJobNotRunning) || hasErrorCode(err, api.CodeStdinClosed)) {
		err = nil // the job took all, and did not wait for the end
	}
	return fed, err
}

// Signal sends a signal to a running job of a session. It is never sent twice:
// after a break, the error is call_interrupted.
func (c *Client) Signal(ctx context.Context, id string, signal api.Signal) error {
	path, err := pathOf("job", "/v1/jobs/", id)
	if err != nil {
		return err
	}
	if _, refusal := signal.Number(); refusal != nil {
		return refusal
	}
	r, err := jsonRequest(http.MethodPost, path+"/signal", api.SignalRequest{Signal: signal})
	if err == nil {
		_, err = fetchOnce[api.Signaled](ctx, c, r)
	}
	return err
}

func hasErrorCode(err error, code api.Code) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == code
}

// fetchOnce is fetch for a request that must not take effect twice. It tries again
// only if it got no connection, or a refusal that only a dispatcher makes.
func fetchOnce[T any](ctx context.Context, c *Client, r request) (*T, error) {
	var data []byte
	err := c.retry(ctx, func(func()) error {
		var connected atomic.Bool
		reply, err := c.send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), r)
		if err == nil {
			defer reply.Close()
			data, err = io.ReadAll(reply)
		}
		if failure, ok := errors.AsType[*transient](err); ok && failure.cause.Code == api.CodeUnavailable && connected.Load() {
			return api.NewError(api.CodeCallInterrupted, "%s", failure.cause.Message)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var v T
	if err := json.Unmarshal(data, &v); err != nil {
		return nil, c.foreign("sent a reply that is not sandq's JSON: %v", err)
	}
	return &v, nil
}
