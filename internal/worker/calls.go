//go:build linux

package worker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session/fileapi"
	"github.com/sandq/sandq/internal/session/liveapi"
)

// serveCalls answers dispatchers, whose calls come over NATS, until stop is called.
func (w *Worker) serveCalls() (stop func(), err error) {
	listener, err := w.backend.Results.Listen(w.cfg.ID)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /sync/{id}", answer(func(r *http.Request) (any, error) { return struct{}{}, w.sessions.Sync(r.Context(), named(r)) }))
	mux.Handle("POST /snapshot/{id}", answer(w.snapshot))
	liveapi.Register(mux, w.visit, w.liveJob)
	fileapi.Register(mux, w.visitFiles, w.log)
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.RWMutex // held by each handler, for the server does not wait for them
	server := &http.Server{
		Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			if !calls.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer calls.RUnlock()
			call, cut := context.WithCancel(r.Context())
			defer cut()
			defer context.AfterFunc(ctx, cut)()
			mux.ServeHTTP(out, r.WithContext(context.WithValue(call, cutKey{}, func() {
				cut()
				connection := http.NewResponseController(out)
				_ = errors.Join(connection.SetReadDeadline(time.Now()), connection.SetWriteDeadline(time.Now().Add(time.Second)))
			})))
		}),
		ReadHeaderTimeout: time.Minute, IdleTimeout: 10 * time.Minute, ErrorLog: slog.NewLogLogger(w.log.Handler(), slog.LevelDebug),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it returns only once it is closed
	return func() {
		cancel()
		_ = server.Close()
		serving.Wait()
		calls.Lock()
	}, nil
}

// cutKey holds, in a call's context, the function that cuts it short.
type cutKey struct{}

// named returns the job or session that a call is about.
func named(r *http.Request) queue.Ref {
	return queue.Ref{Tenant: r.Header.Get("Sandq-Tenant"), ID: r.PathValue("id")}
}

func (w *Worker) visit(r *http.Request) (runner.Session, func(), error) {
	kept, done, err := w.sessions.Visit(r.Context(), named(r), r.Context().Value(cutKey{}).(func()))
	if err != nil {
		return nil, nil, err
	}
	return kept.Cell(), done, nil
}

func (w *Worker) visitFiles(r *http.Request) (runner.Files, func(), error) {
	cell, done, err := w.visit(r)
	if err != nil {
		return nil, nil, err
	}
	return cell.Files(), done, nil
}

func (w *Worker) liveJob(r *http.Request) (*liveapi.Job, error) {
	if job, here := w.executor.Preparer.Sessions.LiveJob(named(r)); here {
		return job, nil
	}
	return nil, api.NewError(api.CodeJobNotRunning, "job %s is not running", api.Quote(r.PathValue("id")))
}

// snapshot stores a session's files as a blob of its tenant.
func (w *Worker) snapshot(r *http.Request) (any, error) {
	cell, done, err := w.visit(r)
	if err != nil {
		return nil, err
	}
	defer done()
	spool, err := os.OpenFile(w.cfg.Dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	sum := sha256.New()
	if err := cell.Snapshot(r.Context(), io.MultiWriter(io.NewOffsetWriter(spool, 0), sum)); err != nil {
		return nil, err
	}
	blob := api.Blob{Digest: api.FormatDigest(sum.Sum(nil))}
	blob.Size, err = w.backend.Blobs.Put(r.Context(), named(r).Tenant, blob.Digest, spool)
	return blob, err
}

type answer func(*http.Request) (any, error)

func (a answer) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	body, err := a(r)
	out.Header().Set("Content-Type", "application/json")
	if err != nil {
		refusal, known := errors.AsType[*api.Error](err)
		switch {
		case known:
		case errors.Is(err, results.ErrFull) || errors.Is(err, queue.ErrFull) || errors.Is(err, unix.ENOSPC):
			refusal = api.NewError(api.CodeStorageFull, "there is no room for the data").RetryAfter(5 * time.Second)
		case backend.Passing(err):
			refusal = api.NewError(api.CodeUnavailable, "the session's worker cannot reach Redis or NATS").RetryAfter(time.Second)
		default:
			refusal = api.NewError(api.CodeUnavailable, "the session's sandbox did not answer").RetryAfter(time.Second)
		}
		body = api.ErrorBody{Error: refusal}
		out.WriteHeader(refusal.HTTPStatus())
	}
	_ = json.NewEncoder(out).Encode(body) // it fails only if the caller has gone
}
