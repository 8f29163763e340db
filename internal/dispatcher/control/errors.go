package control

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/storageerr"
)

// explain turns any error into one for a caller. The addresses and words of Redis and NATS stay in the log.
func explain(ctx context.Context, log *slog.Logger, err error) *api.Error {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return new(*known) // a copy, for many calls may have the same
	}
	if over, ok := errors.AsType[*queue.QuotaError](err); ok {
		return explainQuota(over)
	}
	if over, ok := errors.AsType[*queue.NoRoomError](err); ok {
		return storageerr.OverShare(over)
	}
	if newer, ok := errors.AsType[*codec.VersionError](err); ok {
		return api.NewError(api.CodeInternal, "%v", newer).Suggest("A newer release stored it. Ask the operator to upgrade this dispatcher.")
	}
	switch {
	case errors.Is(err, queue.ErrFull):
		return api.NewError(api.CodeStorageFull, "Redis has no room").RetryAfter(storageerr.RetryWhenFull)
	case errors.Is(err, bus.ErrFull):
		return api.NewError(api.CodeStorageFull, "JetStream has no room for the data").RetryAfter(storageerr.RetryWhenFull)
	case errors.Is(err, queue.ErrUnavailable):
		return api.NewError(api.CodeUnavailable, "Redis does not answer").RetryAfter(time.Second)
	case errors.Is(err, bus.ErrUnavailable):
		return api.NewError(api.CodeUnavailable, "NATS does not answer").RetryAfter(time.Second)
	case errors.Is(err, blobs.ErrBucketUnavailable) && ctx.Err() == nil:
		log.WarnContext(ctx, "a request failed", "error", err)
		return api.NewError(api.CodeUnavailable, "the S3 store does not answer, or refuses sandq's requests").RetryAfter(time.Second)
	case ctx.Err() != nil:
		return api.NewError(api.CodeUnavailable, "the request was cut short").RetryAfter(time.Second)
	}
	log.ErrorContext(ctx, "a request failed", "error", err)
	return api.NewError(api.CodeInternal, "the dispatcher could not serve the request")
}

// The functions below put the ledger's errors about one kind of record into the caller's
// words. They pass on any other error, and nil.

func explainJob(id string, err error) error {
	if errors.Is(err, queue.ErrNotFound) {
		return api.NewError(api.CodeJobNotFound, "there is no job %s", api.Quote(id))
	}
	return err
}

func explainBatch(id string, err error) error {
	switch {
	case errors.Is(err, queue.ErrNotFound):
		return api.NewError(api.CodeBatchNotFound, "there is no batch %s", api.Quote(id))
	case errors.Is(err, queue.ErrExpired):
		return api.NewError(api.CodeBatchExpired, "batch %s has expired, or was deleted", api.Quote(id))
	case errors.Is(err, queue.ErrConflict):
		return api.NewError(api.CodeIDConflict, "the id %s belongs to a batch that differs from this one", api.Quote(id)).At("id").
			Suggest("Use a new id, or send the first batch's name, labels, defaults and retention_s unchanged.")
	}
	return err
}

func explainSession(id string, err error) error {
	if errors.Is(err, queue.ErrNotFound) {
		return api.NewError(api.CodeSessionNotFound, "there is no session %s", api.Quote(id)).At("session")
	}
	return err
}

func explainSnapshot(id string, err error) error {
	if errors.Is(err, queue.ErrNotFound) {
		return api.NewError(api.CodeSnapshotNotFound, "there is no snapshot %s", api.Quote(id)).At("snapshot")
	}
	return err
}

func explainWorker(id string, err error) error {
	if errors.Is(err, queue.ErrNotFound) {
		return api.NewError(api.CodeWorkerNotFound, "there is no live worker %s", api.Quote(id))
	}
	return err
}

func blobNotFound(digest string) *api.Error {
	return api.NewError(api.CodeBlobNotFound, "there is no blob %s", digest)
}
