package dispatcher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/results"
)

const (
	// tenantHeader tells a worker whose call it is.
	tenantHeader = "Sandq-Tenant"
	// maxWorkerReply bounds the JSON that the dispatcher itself reads from a worker.
	maxWorkerReply = 1 << 20
)

// workerLinks speak HTTP to workers. The host of a URL is a worker's id.
type workerLinks struct {
	// pooled repeats a GET that met a stale connection. single repeats nothing.
	pooled, single *http.Transport
}

// errNotSent marks a call that never reached its worker.
var errNotSent = errors.New("no connection")

func newWorkerLinks(store *results.Store) workerLinks {
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		workerID, _, _ := net.SplitHostPort(address)
		conn, err := store.Dial(ctx, workerID)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errNotSent, err)
		}
		return conn, nil
	}
	link := func(pooled bool) *http.Transport {
		return &http.Transport{
			DialContext: dial, DisableKeepAlives: !pooled, DisableCompression: true,
			MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
			ReadBufferSize: 64 << 10, WriteBufferSize: 64 << 10, MaxResponseHeaderBytes: 1 << 20,
		}
	}
	return workerLinks{pooled: link(true), single: link(false)}
}

func (l workerLinks) close() { l.pooled.CloseIdleConnections() }

func workerUnreachable(workerID string) *api.Error {
	return api.NewError(api.CodeWorkerUnreachable, "the worker %s does not answer", api.Quote(workerID)).RetryAfter(time.Second)
}

// callWorker makes a call that is safe to repeat. body and reply are JSON, or
// nil. The error is the worker's own *api.Error, worker_unreachable, or ctx's.
func (s *Service) callWorker(ctx context.Context, workerID, tenant, method, path string, body, reply any) error {
	var content []byte
	if body != nil {
		var err error
		if content, err = json.Marshal(body, jsonOptions); err != nil {
			return err
		}
	}
	target := url.URL{Scheme: "http", Host: workerID}
	request, err := http.NewRequestWithContext(ctx, method, target.String()+path, bytes.NewReader(content))
	if err != nil {
		return err
	}
	request.Header.Set(tenantHeader, tenant)
	request.Header["Idempotency-Key"] = nil // lets the transport replace a stale connection
	response, err := s.workers.pooled.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		content, err = io.ReadAll(io.LimitReader(response.Body, maxWorkerReply))
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		s.log.DebugContext(ctx, "a call to a worker failed", "worker", workerID, "error", err)
		return workerUnreachable(workerID)
	case response.StatusCode >= http.StatusMultipleChoices:
		var refusal api.ErrorBody
		if json.Unmarshal(content, &refusal) != nil || refusal.Error == nil {
			return fmt.Errorf("the worker %s answered %s %s with %s: %.200q", workerID, method, path, response.Status, content)
		}
		return refusal.Error
	case reply != nil:
		return json.Unmarshal(content, reply)
	}
	return nil
}
