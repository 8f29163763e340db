//go:build linux

// Package calls answers a dispatcher's calls about a worker's sessions. It finds the session
// or job that a call names, and hands it to fileapi or liveapi. It takes snapshots itself.
package calls

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/session/fileapi"
	"github.com/sandq/sandq/internal/session/liveapi"
	"github.com/sandq/sandq/internal/storageerr"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Server has what the calls need of a worker.
type Server struct {
	Sessions *session.Keeper
	// LiveJob finds a session's job that the worker holds. It may not have started.
	LiveJob func(queue.Ref) (*liveapi.Job, bool)
	Blobs   blobs.Store
	// SpoolDir holds a snapshot until its digest is known.
	SpoolDir string
	// MinFreeDiskBytes is what a snapshot must leave free there.
	MinFreeDiskBytes int64
	Log              *slog.Logger
}

// Handlers returns the handler of every route of workerrpc.
func (s Server) Handlers() map[workerrpc.Route]workerrpc.Handler {
	handlers := map[workerrpc.Route]workerrpc.Handler{workerrpc.SyncSession: s.sync, workerrpc.SnapshotSession: s.snapshot}
	maps.Copy(handlers, liveapi.Handlers(s.visit, s.job))
	maps.Copy(handlers, fileapi.Handlers(s.visit, s.Log))
	return handlers
}

func refOf(r *workerrpc.Request) queue.Ref { return queue.Ref{Tenant: r.Tenant, ID: r.ID} }

// visit keeps a call's session from ending until done is called. An end aborts the call.
func (s Server) visit(r *workerrpc.Request) (_ runner.Session, done func(), err error) {
	kept, done, err := s.Sessions.Visit(r.Context(), refOf(r), r.Abort)
	if err != nil {
		return nil, nil, err
	}
	return kept.Cell(), done, nil
}

func (s Server) job(r *workerrpc.Request) (*liveapi.Job, error) {
	if job, here := s.LiveJob(refOf(r)); here {
		return job, nil
	}
	return nil, api.NewError(api.CodeJobNotRunning, "job %s is not running", api.Quote(r.ID))
}

func (s Server) sync(w http.ResponseWriter, r *workerrpc.Request) error {
	if err := s.Sessions.Sync(r.Context(), refOf(r)); err != nil {
		return explainRepeatable(err)
	}
	workerrpc.Reply(w, struct{}{})
	return nil
}

func (s Server) snapshot(w http.ResponseWriter, r *workerrpc.Request) error {
	cell, done, err := s.visit(r)
	if err != nil {
		return explainRepeatable(err)
	}
	defer done()
	blob, err := s.storeFiles(r.Context(), r.Tenant, cell)
	if err != nil {
		return explainRepeatable(err)
	}
	workerrpc.Reply(w, blob)
	return nil
}

// storeFiles stores a session's files as a blob of its tenant.
func (s Server) storeFiles(ctx context.Context, tenant string, cell runner.Session) (blob api.Blob, err error) {
	spool, err := os.OpenFile(s.SpoolDir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return blob, err
	}
	defer spool.Close()
	sum := sha256.New()
	written := &spoolWriter{spool: spool, dir: s.SpoolDir, minFree: s.MinFreeDiskBytes}
	if err := cell.Snapshot(ctx, io.MultiWriter(written, sum)); err != nil {
		return blob, cmp.Or(written.err, err)
	}
	blob.Digest = api.FormatDigest(sum.Sum(nil))
	content := blobs.Content{Tenant: tenant, Reader: spool, Size: written.size, Urgency: queue.NewWork}
	blob.Size, err = s.Blobs.Put(ctx, blob.Digest, content, queue.BlobPurpose{Kind: queue.BlobTemporary})
	return blob, err
}

// spoolWriter fails before it takes the space that other tenants' jobs need.
type spoolWriter struct {
	spool         *os.File
	dir           string
	minFree, size int64
	err           error
}

func (w *spoolWriter) Write(p []byte) (int, error) {
	const smallBytes = 4 << 20
	if free, err := hostfs.FreeBytes(w.dir); err == nil && free < w.minFree && w.size > smallBytes {
		w.err = api.NewError(api.CodeStorageFull, "the worker's disk has no room for a copy of the session's files").RetryAfter(storageerr.RetryWhenFull).
			Suggest("Delete files in the session, or other sessions. The operator can give the worker more disk.")
		return 0, w.err
	}
	n, err := w.spool.WriteAt(p, w.size)
	w.size += int64(n)
	return n, err
}

// explainRepeatable words the failure of a call that is safe to make again.
func explainRepeatable(err error) *api.Error {
	if refusal, known := errors.AsType[*api.Error](err); known {
		return refusal
	}
	if over, ok := errors.AsType[*queue.NoRoomError](err); ok {
		return storageerr.OverShare(over)
	}
	if over, ok := errors.AsType[*queue.QuotaError](err); ok {
		return storageerr.OverQuota(over)
	}
	switch {
	case errors.Is(err, bus.ErrFull) || errors.Is(err, queue.ErrFull) || errors.Is(err, unix.ENOSPC):
		return api.NewError(api.CodeStorageFull, "there is no room for the data").RetryAfter(storageerr.RetryWhenFull)
	case backend.Temporary(err):
		return api.NewError(api.CodeUnavailable, "the session's worker cannot reach Redis, NATS or the S3 store").RetryAfter(time.Second)
	}
	return api.NewError(api.CodeUnavailable, "the session's sandbox did not answer").RetryAfter(time.Second)
}
