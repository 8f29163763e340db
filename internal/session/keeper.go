//go:build linux

// Package session keeps a worker's sessions as the ledger says that they should
// be. The ledger runs their clocks; this side makes, pauses and destroys cells,
// and tells the ledger of those that have died.
package session

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
)

// healthInterval is how often each session's health is looked at.
const healthInterval = 3 * time.Second

// Config is what a keeper needs of its worker.
type Config struct {
	WorkerID string
	Ledger   *queue.Ledger
	Log      *slog.Logger
	Memory   MemoryConfig
	// Make creates a session's cell. With an error it may still return one to destroy.
	Make func(context.Context, *queue.SessionRecord) (runner.Session, error)
	// Connect gives a cell the network of its template, until disconnect is called.
	Connect func(context.Context, *queue.SessionRecord, runner.Session) (disconnect func(), err error)
	// HoldImage keeps a session's image on this machine until release is called.
	HoldImage func(context.Context, *queue.SessionRecord) (release func(), err error)
}

// Keeper has the sessions of one worker. It is safe for concurrent use.
type Keeper struct {
	Config
	ctx    context.Context
	stop   context.CancelFunc
	calls  sync.WaitGroup
	memory *memoryGuard

	mu   sync.Mutex
	kept map[queue.Ref]*Kept
}

// NewKeeper starts with the cells that an earlier process left. It needs a Close.
func NewKeeper(cfg Config, adopted []runner.Session) *Keeper {
	k := &Keeper{Config: cfg, kept: map[queue.Ref]*Kept{}}
	k.ctx, k.stop = context.WithCancel(context.Background())
	for _, cell := range adopted {
		k.find(queue.ParseRef(cell.Name())).cell.Store(&cell)
	}
	k.memory = &memoryGuard{MemoryConfig: cfg.Memory, sessions: k.all, log: cfg.Log}
	k.memory.atShare.Store(new([]string))
	k.calls.Go(k.watchHealth)
	k.calls.Go(func() { k.memory.watch(k.ctx) })
	return k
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

// Notice starts a sync of each session.
func (k *Keeper) Notice(refs []queue.Ref) {
	for _, ref := range refs {
		if s := k.find(ref); !s.syncPending.Swap(true) {
			k.calls.Go(func() { _ = s.sync() }) // the ledger names it again if that fails
		}
	}
}

// Sync returns once a session is as the ledger has it, which may be ended. If ctx
// ends first, that goes on.
func (k *Keeper) Sync(ctx context.Context, ref queue.Ref) error {
	done := make(chan error, 1)
	k.calls.Go(func() { done <- k.find(ref).sync() })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Reconcile syncs every session that is here, or that the ledger takes to be.
func (k *Keeper) Reconcile(ctx context.Context) error {
	refs, err := k.Ledger.Sessions.OnWorker(ctx, k.WorkerID)
	for _, s := range k.all() {
		refs = append(refs, s.ref)
	}
	k.Notice(refs)
	return err
}

func (k *Keeper) watchHealth() {
	for retry.Sleep(k.ctx, healthInterval) {
		for _, s := range k.all() {
			if cell := s.Cell(); cell != nil && s.Err() == nil {
				ctx, cancel := context.WithTimeout(k.ctx, time.Second)
				if cell.Check(ctx) != nil && k.ctx.Err() == nil {
					k.Notice([]queue.Ref{s.ref})
				}
				cancel()
			}
		}
	}
}

// Drain ends every session in the ledger, for as long as ctx lasts. Close then destroys them.
func (k *Keeper) Drain(ctx context.Context) error {
	return retry.While(ctx, queue.Temporary, func() error {
		refs, err := k.Ledger.Sessions.OnWorker(ctx, k.WorkerID)
		for i := 0; i < len(refs) && err == nil; i++ {
			_, err = k.Ledger.Sessions.End(ctx, refs[i], api.ReasonDrained, nil)
		}
		return err
	})
}

// Close destroys all cells, or with keep leaves the live ones to the next process.
// No job or call may be under way.
func (k *Keeper) Close(ctx context.Context, keep bool) error {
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
		case keep && s.Err() == nil:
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
