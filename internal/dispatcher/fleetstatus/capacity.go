package fleetstatus

import (
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
)

// New work is refused well before anything is full, which leaves accepted work
// the space to finish.
const (
	maxRedisFill  = 0.7
	maxStreamFill = 0.9
	// resultBytes is what an unfinished job may yet add to Redis.
	resultBytes = 1300
	// RecordBytes is what a job or any other record costs Redis beyond its own bytes, result included.
	RecordBytes = 2048
	// RetryWhenFull is how long a caller is told to wait when there is no space.
	RetryWhenFull = 5 * time.Second
)

// Capacity knows how full the fleet's stores were a moment ago, and refuses new work
// that would not fit. Its zero value refuses nothing.
type Capacity struct {
	mu                    sync.Mutex
	redisUsed, redisLimit int64
	output, blobs         bus.Level
	loads                 map[string]queue.Load
}

// SetRedis notes a measurement of Redis's memory and of each group's load.
func (c *Capacity) SetRedis(used, limit int64, loads map[string]queue.Load) {
	for _, load := range loads {
		used += (load.Queued + load.Running) * resultBytes
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.redisUsed, c.redisLimit, c.loads = used, limit, loads
}

// SetStreams notes a measurement of JetStream.
func (c *Capacity) SetStreams(output, blobs bus.Level) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output, c.blobs = output, blobs
}

// Admit refuses new work for a group, which may be empty, or counts its bytes until Redis is next measured.
func (c *Capacity) Admit(group string, bytes int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	after, load := c.redisUsed+int64(bytes), c.loads[group]
	switch {
	case c.redisLimit > 0 && float64(after) > maxRedisFill*float64(c.redisLimit):
		return storageFull("Redis needs %d of its %d MiB, and keeps the rest for accepted jobs", c.redisUsed>>20, c.redisLimit>>20)
	case tooFull(c.output, 0):
		return streamFull("output", c.output)
	case tooFull(c.blobs, 0):
		return streamFull("blob", c.blobs)
	case load.Slots > 0 && load.LowDiskSlots == load.Slots:
		return storageFull("every worker of group %s is short of disk", api.Quote(group))
	}
	c.redisUsed = after
	return nil
}

// AdmitBlob is Admit for an upload of this size. A size below 0 is unknown.
func (c *Capacity) AdmitBlob(size int64) error {
	if err := c.Admit("", RecordBytes); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if tooFull(c.blobs, size) {
		return streamFull("blob", c.blobs)
	}
	c.blobs.Used += max(size, 0)
	return nil
}

func tooFull(level bus.Level, more int64) bool {
	return level.Limit > 0 && float64(level.Used+more) > maxStreamFill*float64(level.Limit)
}

func streamFull(name string, level bus.Level) error {
	return storageFull("JetStream's %s stream holds %d of its %d MiB, and keeps a tenth for accepted jobs", name, level.Used>>20, level.Limit>>20)
}

func storageFull(format string, args ...any) error {
	return api.NewError(api.CodeStorageFull, format, args...).RetryAfter(RetryWhenFull)
}

// lastLoads returns a map that must not be changed.
func (c *Capacity) lastLoads() map[string]queue.Load {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.loads
}

func (c *Capacity) stores() []api.StoreStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	return []api.StoreStatus{
		{Name: "redis", UsedBytes: c.redisUsed, LimitBytes: c.redisLimit},
		{Name: "output", UsedBytes: c.output.Used, LimitBytes: c.output.Limit},
		{Name: "blobs", UsedBytes: c.blobs.Used, LimitBytes: c.blobs.Limit},
	}
}
