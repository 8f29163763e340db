package queue

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	registerScript   = loadScript("worker_register")
	deregisterScript = loadScript("worker_deregister")
	heartbeatScript  = loadScript("worker_heartbeat")
	drainScript      = loadScript("worker_drain")
)

// A worker beats every HeartbeatInterval, and is declared dead after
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

// Register brings an incarnation to life. The jobs of an earlier one with the
// same id are lost or requeued.
func (l *Ledger) Register(ctx context.Context, r Registration) error {
	return l.run(ctx, registerScript, script.Args{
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
func (l *Ledger) Deregister(ctx context.Context, incarnation string) error {
	return l.run(ctx, deregisterScript, script.Args{"incarnation": incarnation}).Err()
}

// Condition is what a worker says of itself in a heartbeat.
type Condition struct {
	// Draining says that its process is stopping.
	Draining, LowDisk bool
	// Rested says that it has heard of a drain, and has nothing left to do.
	Rested bool
	// SessionsFull says that it has no room for another session, whatever their number.
	SessionsFull bool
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

// News is the answer to a heartbeat.
type News struct {
	// Cancels are running jobs that the worker should kill.
	Cancels []Ref
	// Revisions are the current ones of all templates, sorted.
	Revisions []string
	// Sessions have changed since SyncSession last returned them.
	Sessions []Ref
	// Drain says that an operator wants it to take no new jobs.
	Drain bool
}

// Heartbeat keeps an incarnation alive.
func (l *Ledger) Heartbeat(ctx context.Context, incarnation string, c Condition) (News, error) {
	reply, err := heartbeatScript.Run(ctx, l.beats, script.Args{
		"incarnation":   incarnation,
		"stopping":      c.Draining,
		"low_disk":      c.LowDisk,
		"sessions_full": c.SessionsFull,
		"drained":       c.Rested,
		"report":        codec.MustMarshal(c.Report),
	}).Slice()
	if errors.Is(err, redis.Nil) {
		return News{}, ErrFenced
	}
	if err != nil {
		return News{}, classify(err)
	}
	news := News{Cancels: parseRefs(texts(reply[0])), Revisions: texts(reply[1]), Sessions: parseRefs(texts(reply[2])), Drain: reply[3] == int64(1)}
	slices.Sort(news.Revisions)
	return news, nil
}

// SetDrain asks a live worker to drain, or takes that back. It returns the worker's incarnation.
func (l *Ledger) SetDrain(ctx context.Context, id string, drain bool) (string, error) {
	incarnation, err := l.run(ctx, drainScript, script.Args{"worker": id, "drain": drain}).Text()
	return incarnation, notFound(err)
}

// Served reports whether a group has a worker that takes jobs.
func (l *Ledger) Served(ctx context.Context, group string) (bool, error) {
	served, err := l.client.HExists(ctx, keys.Slots, group).Result()
	return served, classify(err)
}

// Load is what one group of workers has to do, and what it has to do it with.
type Load struct{ Queued, Running, Slots, LowDiskSlots int64 }

// Loads returns the load of each group that has jobs or workers.
func (l *Ledger) Loads(ctx context.Context) (map[string]Load, error) {
	p := l.client.TxPipeline()
	var counts []*redis.MapStringStringCmd
	for _, key := range []string{keys.QueuedByGroup, keys.RunningByGroup, keys.Slots, keys.LowDiskSlots} {
		counts = append(counts, p.HGetAll(ctx, key))
	}
	if _, err := p.Exec(ctx); err != nil {
		return nil, classify(err)
	}
	loads := map[string]Load{}
	for _, count := range counts {
		for group := range count.Val() {
			of := func(i int) int64 { return integer(counts[i].Val()[group]) }
			loads[group] = Load{Queued: of(0), Running: of(1), Slots: of(2), LowDiskSlots: of(3)}
		}
	}
	return loads, nil
}

// integer reads a number that Redis wrote, or 0 for one that is absent.
func integer(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
