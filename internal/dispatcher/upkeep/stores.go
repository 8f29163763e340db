package upkeep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// maxOutputRetentions keeps one stuck batch from holding all output for ever.
const maxOutputRetentions = 7

// usableStreamPercent is how much of the blob stream objects may take. JetStream's own records of them need the rest.
const usableStreamPercent = 95

// Stores keeps JetStream's streams in shape, gives the ledger the size of the object store, and tells
// Capacity how full that and Redis are.
type Stores struct {
	Ledger    *queue.Ledger
	JetStream *bus.JetStream
	Catalog   *catalog.Catalog
	Capacity  *fleetstatus.Capacity
	Log       *slog.Logger

	Retention time.Duration
	// StorageBytes and Replicas are those of bus.Streams.
	StorageBytes int64
	Replicas     int
}

// Passes returns the work on the stores.
func (s Stores) Passes() []Pass {
	return []Pass{
		{What: "keep the output of format 1", Every: 5 * time.Second, Run: s.keepOutput},
		{What: "measure Redis", Every: 2 * promptInterval, Run: s.measureRedis},
		{What: "measure JetStream", Every: time.Second, Run: s.measureStreams},
		{What: "size the object store", Every: 2 * time.Second, Run: s.setLimit},
	}
}

// EnsureStreams makes the streams, or brings their settings up to date.
func (s Stores) EnsureStreams(ctx context.Context) error {
	return s.JetStream.EnsureStreams(ctx, bus.Streams{
		OutputAge: outputAge(s.Retention, s.Catalog.Templates(), 0), ResultAge: s.Retention, Bytes: s.StorageBytes, Replicas: s.Replicas,
	})
}

// Measure takes the first measurements, which admission needs.
func (s Stores) Measure(ctx context.Context) error {
	if err := s.measureStreams(ctx); err != nil {
		return err
	}
	if err := s.setLimit(ctx); err != nil {
		return err
	}
	return s.measureRedis(ctx)
}

// setLimit gives the ledger the size of the back end that takes new objects. The last dispatcher to start picks that back end.
func (s Stores) setLimit(ctx context.Context) error {
	buckets, err := s.Ledger.Buckets.List(ctx)
	if err != nil {
		return err
	}
	if buckets.Current != "" {
		bucket, err := blobs.ParseBucketURL(buckets.URLs[buckets.Current])
		if err != nil {
			return err
		}
		return s.Ledger.Objects.SetLimit(ctx, bucket.MaxBytes)
	}
	_, stream, err := s.JetStream.Levels(ctx)
	if err != nil {
		return err
	}
	limit := stream.Limit / 100 * usableStreamPercent
	if len(buckets.URLs) > 0 { // what is still in a former bucket takes no room in JetStream
		levels, err := s.Ledger.Objects.Levels(ctx)
		if err != nil {
			return err
		}
		limit += max(levels.Used-stream.Used, 0)
	}
	return s.Ledger.Objects.SetLimit(ctx, limit)
}

func (s Stores) measureRedis(ctx context.Context) error {
	used, limit, err := s.Ledger.Server.Memory(ctx)
	if err != nil {
		return err
	}
	loads, err := s.Ledger.Fleet.Loads(ctx)
	if err != nil {
		return err
	}
	levels, err := s.Ledger.Objects.Levels(ctx)
	if err != nil {
		return err
	}
	s.Capacity.SetRedis(used, limit, loads, levels)
	return nil
}

func (s Stores) measureStreams(ctx context.Context) error {
	output, objects, err := s.JetStream.Levels(ctx)
	if errors.Is(err, bus.ErrMissing) {
		s.Log.Error("JetStream has lost a stream, so stored output or blobs are gone: making it anew")
		defer s.Catalog.Recheck()
		return s.EnsureStreams(ctx)
	}
	if err != nil {
		return err
	}
	buckets, err := s.Ledger.Buckets.List(ctx)
	if err != nil {
		return err
	}
	if buckets.Current != "" {
		objects = bus.Level{} // the stream takes no new ones
	}
	s.Capacity.SetStreams(output, objects)
	return nil
}

func (s Stores) keepOutput(ctx context.Context) error {
	batch, oldest, err := s.Ledger.Batches.Oldest(ctx)
	if err != nil {
		return err
	}
	age := outputAge(s.Retention, s.Catalog.Templates(), oldest)
	if err := s.JetStream.SetOutputAge(ctx, age); err != nil {
		return err
	}
	if oldest > age {
		return fmt.Errorf("batch %s is older than %s, so its first rows lose their output: cancel it if it is stuck, or raise --retention", batch, age)
	}
	return nil
}

// outputAge is how long the output stream must keep a message, which may be all that is stored of
// a job of format 1. oldestBatch is the age of the oldest batch of that format, or 0 if there is none.
func outputAge(retention time.Duration, templates map[string]template.Template, oldestBatch time.Duration) time.Duration {
	var longestRun time.Duration
	for _, t := range templates {
		longestRun = max(longestRun, api.Seconds(t.MaxLimits.TimeoutS))
	}
	// A job's first chunk is as old as the longest build and run by the time that the job ends.
	age := retention + 2*longestRun + min(retention, time.Hour)
	if oldestBatch <= 0 {
		return age
	}
	// A batch's first rows stay for as long as its last. The age moves in steps, and stays
	// a step ahead, in case no dispatcher runs for a while.
	step := max(retention/4, time.Minute)
	return max(age, min(oldestBatch.Truncate(step)+2*step, maxOutputRetentions*retention))
}
