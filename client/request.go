package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sandq/sandq/api"
)

// request is an HTTP request that can be sent many times.
type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         io.ReaderAt
	size         int64
	// wait lets the dispatcher hold its reply until there is news.
	wait time.Duration
	// slack is more time that the dispatcher may need before it replies.
	slack time.Duration
}

func post(path string, body []byte) request {
	return request{
		method: http.MethodPost, path: path, header: http.Header{"Content-Type": {"application/json"}},
		body: bytes.NewReader(body), size: int64(len(body)),
	}
}

// pathOf returns the path of a job or a batch.
func pathOf(kind, prefix, id string) (string, error) {
	if !api.ValidID(id) {
		return "", api.Invalid("id", "is %s, but must be %s", api.Quote(id), api.IDRule).Suggest("Use the id that the %s was accepted with.", kind)
	}
	return prefix + id, nil
}

func pageQuery(limit int, cursor string) url.Values {
	query := url.Values{}
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	if cursor != "" {
		query.Set("cursor", cursor)
	}
	return query
}

// fetch sends a request until it has the whole of a JSON reply.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	var data []byte
	err := c.retry(ctx, func(func()) error {
		reply, err := c.send(ctx, r)
		// A retry that is answered at once ends the run of failures, even behind
		// a proxy that cuts every long wait.
		r.wait = 0
		if err != nil {
			return err
		}
		defer reply.Close()
		data, err = io.ReadAll(reply)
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

// send makes one try, and returns a reply only if it is a success.
func (c *Client) send(ctx context.Context, r request) (*reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	silence := c.config.StallTimeout + r.wait + r.slack
	watchdog := time.AfterFunc(silence, func() { cancel(errStalled) })
	defer watchdog.Stop()

	req, err := c.build(ctx, r, func() { watchdog.Reset(silence) })
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response, err := c.http.Do(req) //nolint:bodyclose // the reply's Close does it
	if err != nil {
		cancel(nil)
		return nil, c.transportError(err)
	}
	c.reached.Store(true)
	body := &reply{client: c, response: response, cancel: cancel}
	if response.StatusCode/100 != 2 {
		defer body.Close()
		return nil, c.refusal(body)
	}
	return body, nil
}

func (c *Client) build(ctx context.Context, r request, sending func()) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, c.config.URL+r.path, nil)
	if err != nil {
		return nil, localError(api.CodeInvalidRequest, "cannot make the request: %v", err)
	}
	query := url.Values{}
	maps.Copy(query, r.query)
	if r.wait > 0 {
		query.Set("wait", r.wait.String())
	}
	req.URL.RawQuery = query.Encode()
	maps.Copy(req.Header, r.header)
	req.Header.Set("User-Agent", "sandq-go")
	if c.config.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.config.Token)
	}
	if r.size > 0 {
		req.ContentLength = r.size
		req.Body = io.NopCloser(&upload{source: r.body, size: r.size, progress: sending})
	}
	return req, nil
}

// upload reads a request's body, and reports that the connection is moving.
type upload struct {
	source       io.ReaderAt
	offset, size int64
	progress     func()
}

// sourceError is a failure to read the caller's content, which no retry mends.
type sourceError struct{ err error }

func (e sourceError) Error() string { return "read the content to upload: " + e.err.Error() }
func (e sourceError) Unwrap() error { return e.err }

func (u *upload) Read(p []byte) (int, error) {
	if u.offset == u.size {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), u.size-u.offset)]
	n, err := u.source.ReadAt(p, u.offset)
	u.offset += int64(n)
	u.progress()
	switch {
	case n == len(p):
		return n, nil
	case errors.Is(err, io.EOF):
		return n, sourceError{fmt.Errorf("it ends after %d of %d bytes", u.offset, u.size)}
	default:
		return n, sourceError{err}
	}
}

// reply is the body of a response. A read that stalls or breaks returns a
// *transient. The time between reads is the caller's, and is not a stall.
type reply struct {
	client   *Client
	response *http.Response
	cancel   context.CancelCauseFunc
}

func (r *reply) Read(p []byte) (int, error) {
	watchdog := time.AfterFunc(r.client.config.StallTimeout, func() { r.cancel(errStalled) })
	defer watchdog.Stop()
	n, err := r.response.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.client.interrupted(err)
	}
	return n, err
}

func (r *reply) Close() error {
	defer r.cancel(nil)
	return r.response.Body.Close()
}
