//go:build linux

package session

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/share"
)

const (
	// fastestGrowth is more memory than one CPU fills in a second. It decides how often sessions are measured.
	fastestGrowth                        = 3 << 29
	minMemoryInterval, maxMemoryInterval = 20 * time.Millisecond, 3 * time.Second
	// A session that has gained growthBytes between two measurements is growing.
	growthBytes = 8 << 20
	// dyingTime is how long a killed process may take to free its memory.
	dyingTime = 200 * time.Millisecond
)

// memoryUse is what one session uses.
type memoryUse struct {
	cell    runner.Session
	tenant  string
	bytes   int64
	growing bool
}

// MemoryConfig is what a memory guard needs of its worker.
type MemoryConfig struct {
	// Budget is the most that all sessions may use, in bytes.
	Budget int64
	// LeftByJobs is told what sessions use now. It returns how much of the worker's memory other jobs leave them.
	LeftByJobs func(sessionBytes int64) int64
}

// memoryGuard holds a worker's sessions to their budget. Each has its own limit too, but those add up to
// far more. Above the budget, the tenant that uses most loses a process, as it would to the kernel.
type memoryGuard struct {
	MemoryConfig
	sessions func() []*Kept
	log      *slog.Logger

	used atomic.Int64
	// atShare has the tenants that get no new session.
	atShare atomic.Pointer[[]string]

	// These belong to watch.
	before   map[runner.Session]int64
	killedAt map[runner.Session]time.Time
}

func (g *memoryGuard) watch(ctx context.Context) {
	g.killedAt = map[runner.Session]time.Time{}
	for interval := time.Duration(0); retry.Sleep(ctx, interval); {
		began := time.Now()
		headroom := g.enforce(ctx, g.measure())
		interval = api.Seconds(float64(headroom) / (fastestGrowth * float64(runtime.NumCPU())))
		interval = min(max(interval, minMemoryInterval, 5*time.Since(began)), maxMemoryInterval)
	}
}

// measure leaves out a session that has just lost a process.
func (g *memoryGuard) measure() (uses []memoryUse) {
	maps.DeleteFunc(g.killedAt, func(_ runner.Session, at time.Time) bool { return time.Since(at) > dyingTime })
	now := map[runner.Session]int64{}
	for _, s := range g.sessions() {
		cell := s.Cell()
		if _, dying := g.killedAt[cell]; cell == nil || s.Err() != nil || dying {
			continue
		}
		now[cell] = cell.MemoryBytes()
		uses = append(uses, memoryUse{cell: cell, tenant: s.ref.Tenant, bytes: now[cell], growing: now[cell] > g.before[cell]+growthBytes})
	}
	g.before = now
	return uses
}

// enforce returns how much more the sessions may use.
func (g *memoryGuard) enforce(ctx context.Context, uses []memoryUse) (headroom int64) {
	var total int64
	byTenant := map[string]int64{}
	for _, use := range uses {
		total += use.bytes
		byTenant[use.tenant] += use.bytes
	}
	g.used.Store(total)
	var atShare []string
	for tenant, held := range byTenant {
		if share.Room(held, g.Budget-total) <= 0 && held*int64(len(byTenant)) >= total {
			atShare = append(atShare, tenant)
		}
	}
	g.atShare.Store(&atShare)

	// Not even a job that takes the whole worker leaves sessions nothing.
	ceiling := min(g.Budget, max(g.LeftByJobs(total), g.Budget/4))
	if total <= ceiling {
		return ceiling - total
	}
	for _, victim := range inOrderOfBlame(uses, byTenant) {
		if victim.cell.KillLargest(ctx) {
			g.killedAt[victim.cell] = time.Now()
			g.log.Warn("killed a session's largest process, because sessions are above their memory", "session", victim.cell.Name(),
				"session_mb", victim.bytes>>20, "all_sessions_mb", total>>20, "allowed_mb", ceiling>>20)
			break
		}
	}
	return 0
}

// inOrderOfBlame returns the sessions of the tenant that uses most: first those that are growing, and the largest first.
func inOrderOfBlame(uses []memoryUse, byTenant map[string]int64) []memoryUse {
	heaviest := slices.MaxFunc(uses, func(a, b memoryUse) int { return cmp.Compare(byTenant[a.tenant], byTenant[b.tenant]) }).tenant
	uses = slices.DeleteFunc(slices.Clone(uses), func(use memoryUse) bool { return use.tenant != heaviest })
	slices.SortFunc(uses, func(a, b memoryUse) int {
		if a.growing != b.growing && a.growing {
			return -1
		}
		if a.growing != b.growing {
			return 1
		}
		return cmp.Compare(b.bytes, a.bytes)
	})
	return uses
}
