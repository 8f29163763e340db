//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session/saver"
)

// maxVisits bounds a session's file calls at once. Each takes a thread of its guest.
const maxVisits = 64

// Kept is one session of a keeper, from its start or wake there until it ends or hibernates.
type Kept struct {
	keeper *Keeper
	ref    queue.Ref
	cell   atomic.Pointer[runner.Session]
	// wakes is how often the session had been woken when it came here, or nil until that is known.
	wakes atomic.Pointer[int64]
	// record is the last that a sync has applied. It is nil until the session can be used.
	record atomic.Pointer[queue.SessionRecord]
	// life ends when the session is no longer here, for a cause that is an *api.Error.
	life    context.Context
	endLife context.CancelCauseFunc
	// syncPending says that a sync is waiting to read the ledger.
	syncPending atomic.Bool

	users  *users
	visits chan struct{}
	// visiting ends when calls under way must stop.
	visiting    context.Context
	abortVisits context.CancelFunc

	files       *savedFiles
	hibernation hibernation

	// lock has one slot, so that a wait for it can be given up. Its holder syncs, or starts
	// a job, and may use the fields below.
	lock         chan struct{}
	thawed, gone bool
	releaseImage func()
	disconnect   func()
	// failedCell is the cell of a start that failed.
	failedCell runner.Session
}

func newKept(k *Keeper, ref queue.Ref) *Kept {
	s := &Kept{keeper: k, ref: ref, lock: make(chan struct{}, 1), users: newUsers(), visits: make(chan struct{}, maxVisits)}
	s.life, s.endLife = context.WithCancelCause(context.Background())
	s.visiting, s.abortVisits = context.WithCancel(k.ctx)
	s.files = &savedFiles{session: s, saver: saver.New(k.Blobs.Parts(ref.Tenant), ref.Tenant, k.saveMemory)}
	return s
}

// CellName returns the name for the cell of a session that is starting. A session that has never hibernated
// has its ref as that name, as in format 1.
func CellName(record *queue.SessionRecord) string {
	if record.Wakes == 0 {
		return record.Ref.String()
	}
	return fmt.Sprintf("%s#%d", record.Ref, record.Wakes)
}

func parseCellName(name string) (_ queue.Ref, wakes int64) {
	ref, number, _ := strings.Cut(name, "#")
	wakes, _ = strconv.ParseInt(number, 10, 64) // it is 0 without a number
	return queue.ParseRef(ref), wakes
}

// placement needs a sync to have begun with a live session.
func (s *Kept) placement() queue.Placement {
	return queue.Placement{Ref: s.ref, Worker: s.keeper.WorkerID, Wakes: *s.wakes.Load()}
}

// Cell returns the session's cell, or nil if it has none yet.
func (s *Kept) Cell() runner.Session {
	if cell := s.cell.Load(); cell != nil {
		return *cell
	}
	return nil
}

// Err says why the session is no longer here, or returns nil.
func (s *Kept) Err() *api.Error {
	why, _ := errors.AsType[*api.Error](context.Cause(s.life))
	return why
}

// OnEnd has kill called with Err once the session is no longer here, unless stop is called first.
func (s *Kept) OnEnd(kill func(error)) (stop func() bool) {
	return context.AfterFunc(s.life, func() { kill(s.Err()) })
}

// whileHere returns a context that also ends with the session's life.
func (s *Kept) whileHere(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Verify finds out whether the cell has died, and returns Err.
func (s *Kept) Verify(ctx context.Context) *api.Error {
	ctx, cancel := s.whileHere(ctx) // its destruction waits for this caller
	defer cancel()
	_ = s.keeper.Sync(ctx, s.ref)
	return s.Err()
}

// Visit lets in a call that starts no process. The session's idle timeout and its hibernation wait for
// done. Any other end calls abort, though never after done.
func (s *Kept) Visit(ctx context.Context, abort func()) (done func(), err error) {
	leave, err := s.users.enter(ctx, call)
	if err != nil {
		return nil, err
	}
	select {
	case s.visits <- struct{}{}:
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
	aborted := make(chan struct{})
	stop := context.AfterFunc(s.visiting, func() {
		defer close(aborted)
		abort()
	})
	return sync.OnceFunc(func() {
		if !stop() {
			<-aborted
		}
		<-s.visits
		leave()
	}), nil
}

// Enter lets in a job, and thaws the session. No other job enters before started or done is called, and done must be.
func (s *Kept) Enter(ctx context.Context, background bool) (started, done func(), err error) {
	select {
	case s.lock <- struct{}{}:
		started = sync.OnceFunc(func() { <-s.lock })
	case <-s.life.Done():
		return nil, nil, s.refusal()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	kind := foregroundJob
	if background {
		kind = backgroundJob
	}
	leave, err := s.users.enter(ctx, kind)
	if err != nil {
		started()
		return nil, nil, err
	}
	done = func() {
		started()
		leave()
	}
	if err := s.setPaused(ctx, false); err != nil {
		done()
		return nil, nil, err
	}
	return started, done, nil
}

// Rejoin is Enter for a background job that is running already. It leaves a paused session so.
func (s *Kept) Rejoin(ctx context.Context) (done func(), err error) {
	return s.users.enter(ctx, backgroundJob)
}

// refusal is Err for one who has not got in yet. A session that has hibernated will serve it elsewhere.
func (s *Kept) refusal() *api.Error {
	if why := s.Err(); why != nil && why.Code != api.CodeSessionHibernated {
		return why
	}
	return api.NewError(api.CodeWorkerUnreachable, "session %s has just left its worker", api.Quote(s.ref.ID)).RetryAfter(100 * time.Millisecond)
}

// setPaused is for the holder of the lock.
func (s *Kept) setPaused(ctx context.Context, paused bool) (err error) {
	if paused {
		s.thawed = false
		return s.Cell().Freeze(ctx)
	}
	if !s.thawed {
		err = s.Cell().Thaw(ctx)
		s.thawed = err == nil
	}
	return err
}

func (s *Kept) warn(message string, err error) {
	s.keeper.Log.Warn(message, "tenant", s.ref.Tenant, "session", s.ref.ID, "error", err)
}

// Snapshot stores the session's files, which stay until its next save at least. The caller is visiting.
func (s *Kept) Snapshot(ctx context.Context) (queue.SavedFiles, error) {
	record, err := s.files.save(ctx, saver.Snapshot, queue.SaveCheckpoint, queue.NewWork)
	if err != nil {
		return queue.SavedFiles{}, ExplainFailure(err)
	}
	if s.isOver(record) {
		s.end(record)
		return queue.SavedFiles{}, s.refusal()
	}
	return record.Files, nil
}
