//go:build linux

// Package session keeps a worker's sessions as the ledger says that they should
// be. The ledger runs their clocks; this side makes, pauses, saves and destroys cells,
// and tells the ledger of those that have hibernated or died.
package session

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session/cpushare"
	"github.com/sandq/sandq/internal/session/saver"
	"github.com/sandq/sandq/internal/share"
)

// Config is what a keeper needs of its worker.
type Config struct {
	WorkerID string
	Ledger   *queue.Ledger
	Log      *slog.Logger
	Memory   MemoryConfig
	// CPU is nil for a worker that has no cgroups.
	CPU   *cpushare.Config
	Blobs blobs.Store
	// CheckpointInterval is how long a session's changes stay unsaved, if saves are quick.
	CheckpointInterval time.Duration
	// Make creates a session's cell, with the name that CellName gives. With an error it may still return one to destroy.
	Make func(context.Context, *queue.SessionRecord) (runner.Session, error)
	// Connect gives a cell the network of its template, until disconnect is called.
	Connect func(context.Context, *queue.SessionRecord, runner.Session) (disconnect func(), err error)
	// HoldImage keeps a session's image on this machine until release is called.
	HoldImage func(context.Context, *queue.SessionRecord) (release func(), err error)
}

// Keeper has the sessions of one worker. It is safe for concurrent use.
type Keeper struct {
	Config
	ctx        context.Context
	stop       context.CancelFunc
	calls      sync.WaitGroup
	memory     *memoryGuard
	cpu        *cpushare.Governor
	upkeep     *upkeep
	saveMemory *share.Limiter

	// stopping says that no more cells are to be made.
	stopping atomic.Bool

	mu   sync.Mutex
	kept map[queue.Ref]*Kept
}

// NewKeeper starts with the cells that an earlier process left. It needs a Close.
func NewKeeper(cfg Config, adopted []runner.Session) *Keeper {
	k := &Keeper{Config: cfg, kept: map[queue.Ref]*Kept{}, cpu: new(cpushare.Governor), saveMemory: saver.NewMemory()}
	k.ctx, k.stop = context.WithCancel(context.Background())
	for _, cell := range adopted {
		k.adopt(cell)
	}
	k.memory = &memoryGuard{MemoryConfig: cfg.Memory, sessions: k.all, log: cfg.Log}
	k.memory.atShare.Store(new([]string))
	k.calls.Go(func() { k.memory.watch(k.ctx) })
	if cfg.CPU != nil {
		k.cpu.Config = *cfg.CPU
		k.calls.Go(func() { k.cpu.Run(k.ctx, k.cpuUsers) })
	}
	k.upkeep = startUpkeep(k)
	return k
}

func (k *Keeper) adopt(cell runner.Session) {
	ref, wakes := parseCellName(cell.Name())
	s := k.find(ref)
	s.cell.Store(&cell)
	s.wakes.Store(&wakes)
}

// find returns a session's entry, which it adds if there is none.
func (k *Keeper) find(ref queue.Ref) *Kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kept[ref] == nil {
		k.kept[ref] = newKept(k, ref)
	}
	return k.kept[ref]
}

func (k *Keeper) all() []*Kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.kept))
}

// Count returns how many sessions are here, or on their way in or out.
func (k *Keeper) Count() int { return len(k.all()) }

// MemoryUsed returns what the sessions used a moment ago.
func (k *Keeper) MemoryUsed() int64 { return k.memory.used.Load() }

// FullFor returns the tenants whose sessions use their whole share of the budget of memory.
func (k *Keeper) FullFor() []string { return *k.memory.atShare.Load() }

// Crowded reports whether the sessions use most of their memory, or of the CPUs.
func (k *Keeper) Crowded() bool { return k.cpu.Crowded() || k.MemoryUsed() > k.Memory.Budget/10*7 }

// usable returns the sessions that have started, and are still here.
func (k *Keeper) usable() []*Kept {
	return slices.DeleteFunc(k.all(), func(s *Kept) bool { return s.record.Load() == nil || s.Err() != nil })
}

func (k *Keeper) cpuUsers() (users []cpushare.Session) {
	for _, s := range k.usable() {
		record := s.record.Load()
		uses, _ := s.users.activity()
		users = append(users, cpushare.Session{
			Cell: s.Cell(), Tenant: s.ref.Tenant, TenantWeight: cmp.Or(record.Weight, 1), CPUs: cmp.Or(record.Head.Limits.CPUs, 1), Uses: uses,
		})
	}
	return users
}

// Get returns a session that has started. The error is an *api.Error if the session is not here.
func (k *Keeper) Get(ctx context.Context, ref queue.Ref) (*Kept, error) {
	s := k.find(ref)
	if s.record.Load() == nil {
		if err := k.Sync(ctx, ref); err != nil {
			return nil, err
		}
	}
	if s.record.Load() == nil {
		return nil, s.refusal()
	}
	return s, nil
}

// TakeDetachedJobs returns the background jobs that an earlier process has left running, in all sessions.
func (k *Keeper) TakeDetachedJobs() (jobs []runner.DetachedJob) {
	for _, s := range k.all() {
		if cell := s.Cell(); cell != nil {
			jobs = append(jobs, cell.TakeDetachedJobs()...)
		}
	}
	return jobs
}

// Notice starts a sync of each session.
func (k *Keeper) Notice(refs []queue.Ref) {
	for _, ref := range refs {
		if s := k.find(ref); !s.syncPending.Swap(true) {
			k.calls.Go(func() { _ = k.sync(s) }) // the ledger names it again if that fails
		}
	}
}

func (k *Keeper) sync(s *Kept) error {
	for {
		if again, err := s.sync(); !again || err != nil {
			return err
		}
		s = k.find(s.ref)
	}
}

// Sync returns once a session is as the ledger has it, which may be ended. If ctx
// ends first, that goes on.
func (k *Keeper) Sync(ctx context.Context, ref queue.Ref) error {
	done := make(chan error, 1)
	k.calls.Go(func() { done <- k.sync(k.find(ref)) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Reconcile syncs every session that is here, or that the ledger takes to be.
func (k *Keeper) Reconcile(ctx context.Context) error {
	refs, err := k.Ledger.Hosting.List(ctx, k.WorkerID)
	for _, s := range k.all() {
		refs = append(refs, s.ref)
	}
	k.Notice(refs)
	return err
}

// SetDraining starts or stops hibernating the sessions, each at a moment when nobody is using it.
func (k *Keeper) SetDraining(draining bool) { k.upkeep.setDraining(draining) }

// Close destroys the cells of sessions that are no longer here, and leaves the others to the next process.
// No job or call may be under way.
func (k *Keeper) Close(ctx context.Context) error {
	k.stop()
	k.calls.Wait()
	sessions := k.all()
	failures, slots := make([]error, len(sessions)), make(chan struct{}, 8)
	var destroys sync.WaitGroup
	for i, s := range sessions {
		s.disconnectNetwork()
		cell := s.Cell()
		switch {
		case cell == nil:
		case s.Err() == nil:
			cell.Detach()
		default:
			slots <- struct{}{}
			destroys.Go(func() {
				failures[i] = cell.Destroy(ctx)
				<-slots
			})
		}
	}
	destroys.Wait()
	return errors.Join(failures...)
}
