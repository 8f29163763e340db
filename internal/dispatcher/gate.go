package dispatcher

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

// New work is refused well before anything is full, which leaves accepted work
// the room to finish.
const (
	maxRedisFill  = 0.7
	maxStreamFill = 0.9
	// resultBytes is what an unfinished job may yet add to Redis.
	resultBytes = 1300
	// jobOverheadBytes is what a job costs Redis beyond its own bytes, result included.
	jobOverheadBytes = 2048
	fullRetry        = 5 * time.Second
)

// gate knows how full the fleet was a moment ago.
type gate struct {
	mu                    sync.Mutex
	redisUsed, redisLimit int64
	output, blobs         results.Level
	loads                 map[string]queue.Load
	// lowDisk has the groups whose workers are all short of disk.
	lowDisk map[string]bool
}

// admit refuses new work, or counts its bytes until Redis is next measured.
func (g *gate) admit(group string, bytes int) *api.Error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var refusal *api.Error
	switch after := g.redisUsed + int64(bytes); {
	case g.redisLimit > 0 && float64(after) > maxRedisFill*float64(g.redisLimit):
		refusal = api.NewError(api.CodeStorageFull, "Redis needs %d of its %d MiB, and keeps the rest for accepted jobs", g.redisUsed>>20, g.redisLimit>>20)
	case tooFull(g.output, 0):
		refusal = streamFull("output", g.output)
	case tooFull(g.blobs, 0):
		refusal = streamFull("blob", g.blobs)
	case g.lowDisk[group]:
		refusal = api.NewError(api.CodeStorageFull, "every worker of group %s is short of disk", api.Quote(group))
	default:
		g.redisUsed = after
		return nil
	}
	return refusal.RetryAfter(fullRetry)
}

// admitBlob is admit for an upload of this size, or of an unknown one below 0.
func (g *gate) admitBlob(size int64) *api.Error {
	if refusal := g.admit("", jobOverheadBytes); refusal != nil {
		return refusal
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if tooFull(g.blobs, size) {
		return streamFull("blob", g.blobs).RetryAfter(fullRetry)
	}
	g.blobs.Used += max(size, 0)
	return nil
}

func tooFull(level results.Level, more int64) bool {
	return level.Limit > 0 && float64(level.Used+more) > maxStreamFill*float64(level.Limit)
}

func streamFull(name string, level results.Level) *api.Error {
	return api.NewError(api.CodeStorageFull, "JetStream's %s stream holds %d of its %d MiB, and keeps a tenth for accepted jobs", name, level.Used>>20, level.Limit>>20)
}

func (g *gate) lastLoads() map[string]queue.Load {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loads
}

func (s *Service) watchRedis(ctx context.Context) error {
	used, limit, err := s.ledger.Memory(ctx)
	if err != nil {
		return err
	}
	loads, err := s.ledger.Loads(ctx)
	if err != nil {
		return err
	}
	lowDisk := map[string]bool{}
	for group, load := range loads {
		lowDisk[group] = load.Slots > 0 && load.LowDiskSlots == load.Slots
		used += (load.Queued + load.Running) * resultBytes
	}
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	s.gate.redisUsed, s.gate.redisLimit, s.gate.loads, s.gate.lowDisk = used, limit, loads, lowDisk
	return nil
}

func (s *Service) watchStreams(ctx context.Context) error {
	output, blobs, err := s.store.Levels(ctx)
	if errors.Is(err, results.ErrMissing) {
		s.log.Error("JetStream has lost a stream, so stored output or blobs are gone: making it anew")
		defer s.catalog.recheck()
		return s.store.EnsureStreams(ctx, s.cfg.streams())
	}
	if err != nil {
		return err
	}
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	s.gate.output, s.gate.blobs = output, blobs
	return nil
}
