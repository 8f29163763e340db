package workerrpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/pathrule"
)

// Request is a call as its worker gets it. The dispatcher has authenticated the tenant, and
// refused any parameter that the route does not take.
type Request struct {
	*http.Request
	// ID names the tenant's session or job.
	Tenant, ID string
	Policy     Policy
	// Abort ends the call's context, and any read or write that waits for the dispatcher.
	Abort func()
}

// Handler answers a call, or returns an error before it has written anything. An error that
// is no *api.Error stands for a sandbox that did not answer.
type Handler func(http.ResponseWriter, *Request) error

// Serve is a worker's side of the calls. It answers them until stop is called, which ends
// those that are under way and waits for their handlers.
func Serve(listener net.Listener, handlers map[Route]Handler, log *slog.Logger) (stop func()) {
	stopping, cancel := context.WithCancel(context.Background())
	var running sync.RWMutex // held by each handler, for the HTTP server does not wait for them
	mux := http.NewServeMux()
	for route, handle := range handlers {
		mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) {
			if !running.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer running.RUnlock()
			if err := answer(stopping, route, handle, w, r); err != nil {
				writeError(w, r, err)
			}
		})
	}
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: time.Minute, IdleTimeout: 10 * time.Minute, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it returns only once it is closed
	return func() {
		cancel()
		_ = server.Close()
		serving.Wait()
		running.Lock()
	}
}

// answer reads what Call.address has written, and calls the handler.
func answer(stopping context.Context, route Route, handle Handler, w http.ResponseWriter, r *http.Request) error {
	if err := checkVersion(r.Header.Get(versionHeader)); err != nil {
		return err
	}
	paths, err := pathrule.Decode(r.Header.Get(pathrule.Header))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(stopping, cancel)()
	return handle(w, &Request{
		Request: r.WithContext(ctx), Tenant: r.Header.Get(tenantHeader), ID: r.PathValue("id"),
		Policy: Policy{Paths: paths, NoTerminal: !route.reachesProgram && r.URL.Query().Get(terminalParam) == "false"},
		Abort: func() {
			cancel()
			connection := http.NewResponseController(w)
			_ = connection.SetReadDeadline(time.Now())
			_ = connection.SetWriteDeadline(time.Now().Add(time.Second))
		},
	})
}

func checkVersion(text string) error {
	if text == "" {
		return nil
	}
	if theirs, err := strconv.Atoi(text); err != nil || theirs > version {
		return api.NewError(api.CodeInternal, "the call has version %s, and the session's worker knows only %d", api.Quote(text), version).
			Suggest("A newer release made it. Ask the operator to upgrade the worker.")
	}
	return nil
}

// writeError is how every failure of a call becomes an HTTP reply.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	refusal, known := errors.AsType[*api.Error](err)
	if !known {
		refusal = Interrupted("the session's sandbox did not answer")
	}
	if wait := refusal.Details.RetryAfterS; wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait))))
	}
	SkipRestOfBody(w, r)
	writeJSON(w, refusal.HTTPStatus(), api.ErrorBody{Error: refusal})
}

// Interrupted is the error of a call that may or may not have had its effect.
func Interrupted(message string) *api.Error {
	return api.NewError(api.CodeCallInterrupted, "%s", message).Suggest("Get the session to see whether it still lives.")
}

// SkipRestOfBody keeps a reply from waiting for the rest of the request's body.
func SkipRestOfBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
}

// Reply sends v as the JSON of a success.
func Reply(w http.ResponseWriter, v any) { writeJSON(w, http.StatusOK, v) }

func writeJSON(w http.ResponseWriter, status int, v any) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // the types of package api can all be encoded
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // it fails only if the caller has gone
}
