package queue

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue/keys"
)

// Fleet counts the jobs and workers of the whole fleet.
type Fleet struct {
	client   connection
	workers  *Workers
	sessions *Sessions
}

// ResultCounts returns how many jobs have ended with each status.
func (f *Fleet) ResultCounts(ctx context.Context) (map[api.Status]int64, error) {
	fields, err := redisOf(f.client).HGetAll(ctx, keys.Results).Result()
	totals := map[api.Status]int64{}
	for field, n := range fields {
		_, status, _ := strings.Cut(field, ":")
		totals[api.Status(status)] += integer(n)
	}
	return totals, classify(err)
}

// Load is what one group of workers has to do, and what it has to do it with.
type Load struct{ Queued, Running, Slots, LowDiskSlots int64 }

// Loads returns the load of each group that has jobs or workers.
func (f *Fleet) Loads(ctx context.Context) (map[string]Load, error) {
	p := redisOf(f.client).TxPipeline()
	queued := p.HGetAll(ctx, keys.QueuedByGroup)
	running := p.HGetAll(ctx, keys.RunningByGroup)
	slots := p.HGetAll(ctx, keys.Slots)
	lowDiskSlots := p.HGetAll(ctx, keys.LowDiskSlots)
	if _, err := p.Exec(ctx); err != nil {
		return nil, classify(err)
	}
	loads := map[string]Load{}
	for _, counter := range []*redis.MapStringStringCmd{queued, running, slots, lowDiskSlots} {
		for group := range counter.Val() {
			loads[group] = Load{
				Queued:       integer(queued.Val()[group]),
				Running:      integer(running.Val()[group]),
				Slots:        integer(slots.Val()[group]),
				LowDiskSlots: integer(lowDiskSlots.Val()[group]),
			}
		}
	}
	return loads, nil
}
