package workerrpc

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync/atomic"

	"github.com/sandq/sandq/api"
)

// Forward makes a call with the method, headers and body of a request, and writes the
// worker's reply to w. Both bodies are streams. If it returns an error, it has written nothing.
// If the reply breaks off, it panics with http.ErrAbortHandler.
//
// An *api.Error from the request's body is the caller's fault, and is returned as it is.
func (c *Client) Forward(w http.ResponseWriter, request *http.Request, call Call) (failure error) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	body := &watchedBody{source: request.Body}
	request = request.WithContext(request.Context()) // a copy, as the server's own must stay as it is
	request.Body = io.NopCloser(body)
	// What is left of a body must not be taken for the next request.
	closeIfUnread := func() {
		if request.ContentLength != 0 && !errors.Is(body.outcome(), io.EOF) {
			w.Header().Set("Connection", "close")
		}
	}
	transport := c.pooled
	if call.Route.reachesProgram {
		transport = c.single
	}
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) {
			call.address(r.Out)
			r.Out.Header.Del("Authorization")
			r.Out.Header.Del("Expect")
			if !call.Route.reachesProgram {
				r.Out.Header.Del("Idempotency-Key") // with these, the transport would repeat any method
				r.Out.Header.Del("X-Idempotency-Key")
			}
		},
		ModifyResponse: func(*http.Response) error {
			closeIfUnread()
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			closeIfUnread()
			c.log.DebugContext(request.Context(), "a call to a worker failed", "worker", call.Target.Worker, "error", err)
			failure = explainBreak(call, request.Method, err, body.outcome())
		},
	}
	proxy.ServeHTTP(w, request)
	return failure
}

// explainBreak invites the caller to try again only if the call can have had no effect.
func explainBreak(call Call, method string, err, bodyErr error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](bodyErr); ok {
		return refusal
	}
	onlyReads := !call.Route.reachesProgram && (method == http.MethodGet || method == http.MethodHead)
	if onlyReads || errors.Is(err, errNotSent) {
		return Unreachable(call.Target.Worker)
	}
	return api.NewError(api.CodeCallInterrupted, "the connection to the worker %s broke", api.Quote(call.Target.Worker))
}

// watchedBody notes how a request's body ended.
type watchedBody struct {
	source io.Reader
	end    atomic.Pointer[error]
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if err := b.outcome(); err != nil {
		return 0, err
	}
	n, err := b.source.Read(p)
	if err != nil {
		b.end.Store(&err)
	}
	return n, err
}

func (b *watchedBody) outcome() error {
	if end := b.end.Load(); end != nil {
		return *end
	}
	return nil
}
