package queue

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// WorkerRecord is a live worker as the ledger has it.
type WorkerRecord struct {
	api.Worker
	sessionsFull bool
	waits        map[string]api.WaitReason
	pace         Pace
}

// Workers returns the live workers, by id.
func (l *Ledger) Workers(ctx context.Context) ([]WorkerRecord, error) {
	incarnations, err := l.client.HGetAll(ctx, keys.Incarnations).Result()
	if err != nil {
		return nil, classify(err)
	}
	return l.readWorkers(ctx, incarnations)
}

// Worker returns a live worker.
func (l *Ledger) Worker(ctx context.Context, id string) (*WorkerRecord, error) {
	incarnation, err := l.client.HGet(ctx, keys.Incarnations, id).Result()
	if err != nil {
		return nil, notFound(classify(err))
	}
	workers, err := l.readWorkers(ctx, map[string]string{id: incarnation})
	switch {
	case err != nil:
		return nil, err
	case len(workers) == 0:
		return nil, ErrNotFound
	}
	return &workers[0], nil
}

// readWorkers takes incarnations by id, and leaves out any that has ended.
func (l *Ledger) readWorkers(ctx context.Context, incarnations map[string]string) ([]WorkerRecord, error) {
	replies, err := l.client.Pipelined(ctx, func(p redis.Pipeliner) error {
		for id, incarnation := range incarnations {
			p.HGetAll(ctx, keys.Worker(incarnation))
			p.SCard(ctx, keys.Held(incarnation))
			p.SCard(ctx, keys.HostedSessions(id))
		}
		return nil
	})
	if err != nil {
		return nil, classify(err)
	}
	workers := make([]WorkerRecord, 0, len(incarnations))
	for three := range slices.Chunk(replies, 3) {
		fields := three[0].(*redis.MapStringStringCmd).Val()
		if len(fields) == 0 {
			continue
		}
		worker, err := decodeWorker(fields, int(three[1].(*redis.IntCmd).Val()), int(three[2].(*redis.IntCmd).Val()))
		if err != nil {
			return nil, err
		}
		workers = append(workers, worker)
	}
	slices.SortFunc(workers, func(a, b WorkerRecord) int { return strings.Compare(a.ID, b.ID) })
	return workers, nil
}

func decodeWorker(fields map[string]string, jobs, sessions int) (WorkerRecord, error) {
	var report WorkerReport
	if packed := fields["report"]; packed != "" {
		if err := codec.Unmarshal([]byte(packed), &report); err != nil {
			return WorkerRecord{}, fmt.Errorf("read the report of worker %s: %w", fields["id"], err)
		}
	}
	w := api.Worker{
		ID: fields["id"], Group: fields["group"], Version: fields["version"], StartedAt: time.UnixMicro(integer(fields["started"])).UTC(),
		Slots: int(integer(fields["slots"])), BusySlots: report.BusySlots, MemoryMB: integer(fields["memory_mb"]), Pool: report.Pool,
		Jobs: jobs, Sessions: sessions, MaxSessions: int(integer(fields["max_sessions"])),
		Draining: fields["draining"] == "1", Stopping: fields["stopping"] == "1", LowDisk: fields["low_disk"] == "1", Fault: report.Fault,
	}
	switch {
	case fields["rested"] == "1" && jobs+sessions == 0:
		w.State = api.WorkerDrained
	case w.Draining:
		w.State = api.WorkerDraining
	case w.Fault != "":
		w.State = api.WorkerFaulty
	default:
		w.State = api.WorkerActive
	}
	return WorkerRecord{Worker: w, sessionsFull: fields["sessions_full"] == "1", waits: report.Waits, pace: report.Pace}, nil
}
