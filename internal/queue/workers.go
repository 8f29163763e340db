package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	registerScript    = loadScript("worker_register")
	deregisterScript  = loadScript("worker_deregister")
	heartbeatScript   = loadScript("worker_heartbeat")
	drainScript       = loadScript("worker_drain")
	reapWorkersScript = loadScript("worker_reap")
)

// A worker sends a heartbeat every HeartbeatInterval, and is declared dead after
// DefaultWorkerExpiry of silence.
const (
	HeartbeatInterval   = time.Second
	DefaultWorkerExpiry = 6 * time.Second
)

// ErrFenced means that an incarnation has been declared dead.
var ErrFenced = errors.New("the ledger has declared this worker dead")

// Registration is one incarnation of a worker.
type Registration struct {
	Incarnation, ID, Group string
	Slots, MaxSessions     int
	MemoryMB               int64
	Version                string
}

// Workers knows which workers are alive, and what they have said of themselves.
type Workers struct {
	client connection
	// heartbeatClient is for heartbeats alone, which must never wait for a connection.
	heartbeatClient connection
}

// Register brings an incarnation to life. The jobs of an earlier one with the
// same id are lost or requeued.
func (w *Workers) Register(ctx context.Context, r Registration) error {
	return run(ctx, w.client, registerScript, script.Args{
		"incarnation":  r.Incarnation,
		"worker":       r.ID,
		"group":        r.Group,
		"slots":        r.Slots,
		"max_sessions": r.MaxSessions,
		"memory_mb":    r.MemoryMB,
		"version":      r.Version,
	}).Err()
}

// Deregister ends an incarnation. Any job that it still holds is lost or requeued.
func (w *Workers) Deregister(ctx context.Context, incarnation string) error {
	return run(ctx, w.client, deregisterScript, script.Args{"incarnation": incarnation}).Err()
}

// Condition is what a worker says of itself in a heartbeat.
type Condition struct {
	// Stopping says that its process is stopping.
	Stopping, LowDisk bool
	// Drained says that it has heard of a drain, and has nothing left to do.
	Drained bool
	// SessionsFull says that it can make no session, whatever their number.
	SessionsFull bool
	// FullFor has the tenants whose sessions use their whole share of its memory.
	FullFor []string
	// Crowded says that its sessions are short of CPUs or memory, so new ones should prefer another worker.
	Crowded bool
	// FreeSlots and FreeMemoryMB are what a new job could have at once.
	FreeSlots    int
	FreeMemoryMB int64
	Report       WorkerReport
}

// WorkerReport is the part of a Condition that only operators read.
type WorkerReport struct {
	BusySlots int      `json:"busy_slots,omitempty"`
	Pool      api.Pool `json:"pool"`
	// Fault is why no job can start on its machine, if that is so.
	Fault string `json:"fault,omitempty"`
	// Waits has the reason of each job that it holds and cannot start yet, by ref.
	Waits map[string]api.WaitReason `json:"waits,omitempty"`
	Pace  Pace                      `json:"pace"`
}

// Pace is the time for which slots were in use, and the jobs outside sessions that
// ended in it. Both fade, so their ratio is what a job has taken lately.
type Pace struct {
	SlotSeconds float64 `json:"slot_seconds"`
	Jobs        float64 `json:"jobs"`
}

// HeartbeatReply is the answer to a heartbeat.
type HeartbeatReply struct {
	// Cancels are running jobs that the worker should kill.
	Cancels []Ref
	// Revisions are the current ones of all templates, sorted.
	Revisions []string
	// Sessions have changed since Sessions.Sync last returned them.
	Sessions []Ref
	// Drain says that an operator wants it to take no new jobs.
	Drain bool
}

// Heartbeat keeps an incarnation alive.
func (w *Workers) Heartbeat(ctx context.Context, incarnation string, c Condition) (HeartbeatReply, error) {
	reply, err := script.Run(ctx, redisOf(w.heartbeatClient), heartbeatScript, script.Args{
		"incarnation":    incarnation,
		"stopping":       c.Stopping,
		"low_disk":       c.LowDisk,
		"sessions_full":  c.SessionsFull,
		"drained":        c.Drained,
		"report":         codec.MustMarshal(c.Report),
		"free_slots":     c.FreeSlots,
		"free_memory_mb": c.FreeMemoryMB,
		"crowded":        c.Crowded,
		"full_for":       strings.Join(c.FullFor, " "),
	}).Slice()
	if errors.Is(err, redis.Nil) {
		return HeartbeatReply{}, ErrFenced
	}
	if err != nil {
		return HeartbeatReply{}, classify(err)
	}
	answer := HeartbeatReply{Cancels: parseRefs(texts(reply[0])), Revisions: texts(reply[1]), Sessions: parseRefs(texts(reply[2])), Drain: reply[3] == int64(1)}
	slices.Sort(answer.Revisions)
	return answer, nil
}

// SetDrain asks a live worker to drain, or takes that back. It returns the worker's incarnation.
func (w *Workers) SetDrain(ctx context.Context, id string, drain bool) (string, error) {
	incarnation, err := run(ctx, w.client, drainScript, script.Args{"worker": id, "drain": drain}).Text()
	return incarnation, notFound(err)
}

// HasSlots reports whether a group has a worker that takes jobs.
func (w *Workers) HasSlots(ctx context.Context, group string) (bool, error) {
	served, err := redisOf(w.client).HExists(ctx, keys.Slots, group).Result()
	return served, classify(err)
}

// ReapSilent declares dead the workers that have been silent for expiry, deals
// with their jobs, and returns their ids. It must be called several times per
// expiry: a longer gap looks like an outage, and earns all workers more time.
// It also loses or hibernates the sessions of a worker that has been dead for grace.
func (w *Workers) ReapSilent(ctx context.Context, expiry, grace time.Duration) (ids []string, err error) {
	for {
		reply, err := run(ctx, w.client, reapWorkersScript, script.Args{
			"expiry_us":        expiry.Microseconds(),
			"session_grace_us": grace.Microseconds(),
		}).Slice()
		if err != nil {
			return ids, err
		}
		ids = append(ids, texts(reply[1])...)
		if reply[0] == int64(0) {
			return ids, nil
		}
	}
}

// List returns the live workers, by id.
func (w *Workers) List(ctx context.Context) ([]WorkerRecord, error) {
	incarnations, err := redisOf(w.client).HGetAll(ctx, keys.Incarnations).Result()
	if err != nil {
		return nil, classify(err)
	}
	return w.read(ctx, incarnations)
}

// Get returns a live worker.
func (w *Workers) Get(ctx context.Context, id string) (*WorkerRecord, error) {
	incarnation, err := redisOf(w.client).HGet(ctx, keys.Incarnations, id).Result()
	if err != nil {
		return nil, notFound(classify(err))
	}
	workers, err := w.read(ctx, map[string]string{id: incarnation})
	switch {
	case err != nil:
		return nil, err
	case len(workers) == 0:
		return nil, ErrNotFound
	}
	return &workers[0], nil
}

// read takes incarnations by id, and leaves out any that has ended.
func (w *Workers) read(ctx context.Context, incarnations map[string]string) ([]WorkerRecord, error) {
	replies, err := redisOf(w.client).Pipelined(ctx, func(p redis.Pipeliner) error {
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
