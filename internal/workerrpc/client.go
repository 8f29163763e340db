package workerrpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
)

// maxReplyBytes bounds the JSON that the dispatcher itself reads from a worker.
const maxReplyBytes = 1 << 20

// errNotSent marks a call that never reached its worker.
var errNotSent = errors.New("no connection")

// Client is a dispatcher's side of the calls.
type Client struct {
	// pooled repeats a GET that met a stale connection. single repeats nothing.
	// For both, the host of a URL is a worker's id.
	pooled, single *http.Transport
	log            *slog.Logger
}

// NewClient returns a client that reaches workers through dial.
func NewClient(dial func(ctx context.Context, workerID string) (net.Conn, error), log *slog.Logger) *Client {
	dialHost := func(ctx context.Context, _, address string) (net.Conn, error) {
		workerID, _, _ := net.SplitHostPort(address)
		conn, err := dial(ctx, workerID)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errNotSent, err)
		}
		return conn, nil
	}
	transport := func(pooled bool) *http.Transport {
		return &http.Transport{
			DialContext: dialHost, DisableKeepAlives: !pooled, DisableCompression: true,
			MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
			ReadBufferSize: 64 << 10, WriteBufferSize: 64 << 10, MaxResponseHeaderBytes: 1 << 20,
		}
	}
	return &Client{pooled: transport(true), single: transport(false), log: log}
}

// Close ends the connections that are not in use.
func (c *Client) Close() { c.pooled.CloseIdleConnections() }

// Unreachable is the refusal of a call whose worker does not answer.
func Unreachable(workerID string) *api.Error {
	return api.NewError(api.CodeWorkerUnreachable, "the worker %s does not answer", api.Quote(workerID)).RetryAfter(time.Second)
}

// Sync returns once the worker has made a session match its record in the ledger.
func (c *Client) Sync(ctx context.Context, session Target) error {
	_, err := c.repeatable(ctx, Call{Route: SyncSession, Target: session})
	return err
}

// Snapshot has the worker store a session's files as a blob of its tenant.
func (c *Client) Snapshot(ctx context.Context, session Target) (blob api.Blob, err error) {
	reply, err := c.repeatable(ctx, Call{Route: SnapshotSession, Target: session})
	if err == nil {
		err = json.Unmarshal(reply, &blob)
	}
	return blob, err
}

// repeatable makes a call that has no body and is safe to repeat, and returns its reply.
// The error is the worker's own *api.Error, worker_unreachable, or ctx's.
func (c *Client) repeatable(ctx context.Context, call Call) (reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, call.Route.Method, "/", http.NoBody)
	if err != nil {
		return nil, err
	}
	call.address(request)
	request.Header["Idempotency-Key"] = nil // lets the transport replace a stale connection
	response, err := c.pooled.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		reply, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	}
	worker := call.Target.Worker
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		c.log.DebugContext(ctx, "a call to a worker failed", "worker", worker, "error", err)
		return nil, Unreachable(worker)
	case response.StatusCode < http.StatusMultipleChoices:
		return reply, nil
	}
	var refusal api.ErrorBody
	if json.Unmarshal(reply, &refusal) != nil || refusal.Error == nil {
		return nil, fmt.Errorf("the worker %s answered %s %s with %s: %.200q", worker, request.Method, request.URL.Path, response.Status, reply)
	}
	return nil, refusal.Error
}
