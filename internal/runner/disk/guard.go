//go:build linux

package disk

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/share"
)

const (
	// ExhaustedBytes of the host's file system are never offered to any disk.
	ExhaustedBytes = 32 << 20
	// Any disk may hold minimumBytes while the host has them, so that its tenant can still run a command.
	minimumBytes = 8 << 20
	// fastestWrite is an upper bound on the bytes that one CPU writes in a second. It decides how often disks are measured.
	fastestWrite             = 2 << 30
	minInterval, maxInterval = 50 * time.Millisecond, time.Second
	// tidyInterval is how often disks give deleted space back, and are checked for damage.
	tidyInterval = 2 * time.Second
)

// Guard keeps the disks in one folder from taking more than the host has. A disk's file is sparse, so the disk
// would otherwise confirm writes that fail only later, when they reach the host.
//
// Each tenant's disks may grow by that tenant's share of the host's free space. Beyond that, the guard withholds
// their free blocks, so that a write fails at once with ENOSPC. It is safe for concurrent use, and needs a Close.
type Guard struct {
	dir string
	// floor is the free space that all but small tenants must leave.
	floor   int64
	reserve *reserve
	stop    func()

	// minTenantRoom is the least that any tenant may grow by, and free what the host had at that time.
	minTenantRoom, free atomic.Int64
	// measuring keeps an older measurement from being applied after a newer one.
	measuring sync.Mutex

	mu    sync.Mutex
	disks map[*Disk]struct{}
}

// NewGuard starts to watch the file system of dir.
func NewGuard(dir string, floor int64) *Guard {
	g := &Guard{dir: dir, floor: floor, reserve: newReserve(dir), disks: map[*Disk]struct{}{}}
	ctx, cancel := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	loops.Go(func() {
		for retry.Sleep(ctx, g.interval()) {
			g.rebalance()
		}
	})
	loops.Go(func() {
		for retry.Sleep(ctx, tidyInterval) {
			for _, d := range g.all() {
				d.tidy()
			}
		}
	})
	g.stop = func() {
		cancel()
		loops.Wait()
	}
	g.rebalance()
	return g
}

// Close stops the guard. The disks stay as they are.
func (g *Guard) Close() {
	g.stop()
	g.reserve.close()
}

func (g *Guard) interval() time.Duration {
	seconds := float64(g.minTenantRoom.Load()) / (fastestWrite * float64(runtime.NumCPU()))
	return min(max(api.Seconds(seconds), minInterval), maxInterval)
}

func (g *Guard) add(d *Disk) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.disks[d] = struct{}{}
}

func (g *Guard) remove(d *Disk) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.disks, d)
}

func (g *Guard) all() []*Disk {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.disks))
}

// rebalanceIfTight rebalances now if a disk is limited or could outgrow its share, or if the host has lost much space.
func (g *Guard) rebalanceIfTight(d *Disk) {
	free, err := hostfs.FreeBytes(g.dir)
	if err == nil && (d.sizeMB<<20 > g.minTenantRoom.Load() || free < g.free.Load()/8*7 || d.limited.Load()) {
		g.rebalance()
	}
}

// rebalance gives each disk its allowance. If the host cannot take what disks have already accepted,
// it frees that much of the reserve, and has them write it before anything else takes the space.
func (g *Guard) rebalance() {
	if g.setAllowances() {
		for _, d := range g.all() {
			_ = d.flush() // a failure marks the disk
		}
	}
}

func (g *Guard) setAllowances() (freedReserve bool) {
	g.measuring.Lock()
	defer g.measuring.Unlock()
	usages, held := map[*Disk]usage{}, map[string]int64{}
	var unwritten, total int64
	for _, d := range g.all() {
		if u, err := d.measure(); err == nil {
			usages[d] = u
			held[u.tenant] += u.used
			total += u.used
			unwritten += u.unwritten
		}
	}
	// The host is measured last, so that bytes which reach it meanwhile may count twice, but are never missed.
	free, err := hostfs.FreeBytes(g.dir)
	if err != nil {
		return false
	}
	available := free - unwritten - ExhaustedBytes
	for d, u := range usages {
		d.allow(u, allowance(available, g.floor, held[u.tenant], u.used))
	}
	g.minTenantRoom.Store(share.Room(total, available-g.floor))
	g.free.Store(free)
	return g.reserve.adjust(free-unwritten, g.floor)
}

// allowance returns how much a disk may grow. A small tenant, which holds less than a quarter of the
// floor, may use the floor's space, up to half of what remains.
func allowance(available, floor, tenantBytes, diskBytes int64) int64 {
	belowFloor := min(max(floor/4-tenantBytes, minimumBytes-diskBytes), available/2)
	return max(share.Room(tenantBytes, available-floor), belowFloor, 0)
}
