package fleetstatus

import (
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/share"
	"github.com/sandq/sandq/internal/storageerr"
)

const (
	// New work is refused well before Redis is full, which leaves accepted work the space to finish.
	maxRedisFill = 0.7
	// Shares keep the blob stream below maxStreamFill, unless it holds data that the ledger does not know.
	maxStreamFill = 0.98
	// resultBytes is what an unfinished job may yet add to Redis.
	resultBytes = 1300
	// RecordBytes is what a job or any other record costs Redis beyond its own bytes, result included.
	RecordBytes = 2048
)

// Capacity knows how full the fleet's stores were a moment ago, and refuses new work that would take
// its tenant past its share of them. Its zero value refuses nothing.
type Capacity struct {
	mu                    sync.Mutex
	redisUsed, redisLimit int64
	levels                queue.Levels
	output, blobs         bus.Level
	loads                 map[string]queue.Load
}

// SetRedis notes a measurement of Redis's memory, of each group's load, and of what tenants store.
func (c *Capacity) SetRedis(used, limit int64, loads map[string]queue.Load, levels queue.Levels) {
	for _, load := range loads {
		used += (load.Queued + load.Running) * resultBytes
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.redisUsed, c.redisLimit, c.loads, c.levels = used, limit, loads, levels
}

// SetStreams notes a measurement of JetStream.
func (c *Capacity) SetStreams(output, blobs bus.Level) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output, c.blobs = output, blobs
}

// AdmitRecord refuses a new record of a tenant, or counts its bytes until Redis is next measured.
// The group is empty unless the record is work for one.
func (c *Capacity) AdmitRecord(tenant, group string, bytes int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	free := int64(maxRedisFill*float64(c.redisLimit)) - c.redisUsed
	held, load := c.levels.Records[tenant], c.loads[group]
	switch {
	case c.redisLimit > 0 && int64(bytes) > free:
		return storageFull("Redis needs %d of its %d MiB, and keeps the rest for accepted jobs", c.redisUsed>>20, c.redisLimit>>20)
	case c.redisLimit > 0 && int64(bytes) > share.Room(held, free):
		refusal := storageFull("the tenant's jobs, batches and sessions take %s of Redis, and the %s that are left are kept for other tenants", storageerr.Mebibytes(held), storageerr.Mebibytes(free))
		refusal.Details.Rule = api.RuleRecordShare
		return refusal.Suggest(`Delete finished batches with "sandq batch delete" or "sandq purge", or let queued jobs finish. The operator can give Redis more memory, or shorten --retention.`)
	case load.Slots > 0 && load.LowDiskSlots == load.Slots:
		return storageFull("every worker of group %s is short of disk", api.Quote(group))
	}
	c.redisUsed += int64(bytes)
	if c.levels.Records != nil {
		c.levels.Records[tenant] += int64(bytes)
	}
	return nil
}

// AdmitOutput refuses new jobs of a tenant that has no room for their output. Its quota may be 0 for none.
func (c *Capacity) AdmitOutput(tenant string, quotaMB int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	stored, free := c.levels.Stored[tenant], c.levels.Limit-c.levels.Used
	switch {
	case quotaMB > 0 && stored > quotaMB<<20:
		return &queue.QuotaError{Quota: queue.QuotaStored, Limit: quotaMB}
	case c.levels.Limit > 0 && share.Room(stored, free) < 0:
		return &queue.NoRoomError{Stored: stored, Free: free}
	case c.blobs.Limit > 0 && float64(c.blobs.Used) > maxStreamFill*float64(c.blobs.Limit):
		return storageFull("JetStream's blob stream holds %d of its %d MiB", c.blobs.Used>>20, c.blobs.Limit>>20)
	}
	return nil
}

// OutOfRoom reports whether a tenant's backlog waits for room in the object store.
func (c *Capacity) OutOfRoom(tenant string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.levels.OutOfRoom[tenant]
}

func storageFull(format string, args ...any) *api.Error {
	return api.NewError(api.CodeStorageFull, format, args...).RetryAfter(storageerr.RetryWhenFull)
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
		{Name: "blobs", UsedBytes: c.levels.Used, LimitBytes: c.levels.Limit},
	}
}
