package dispatcher

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// These count stored bytes. A reply takes about three times as much while it is encoded.
const (
	// A reply below smallReplyBytes never waits for room.
	smallReplyBytes = 32 << 10
	// One from largeReplyBytes on has a pool apart, so that it holds up no usual one.
	largeReplyBytes = 2 * maxPageBytes
	usualPoolBytes  = 64 << 20
	largePoolBytes  = 256 << 20
)

// A caller who takes longer than slowRead for one piece of a reply is cut off, but only if others wait for its room.
const (
	replyPieceBytes = 64 << 10
	slowRead        = 5 * time.Second
)

// budget is a number of bytes, and knows whether anybody waits for some.
type budget struct {
	*semaphore.Weighted
	waiting atomic.Int64
}

func newBudget(size int64) *budget { return &budget{Weighted: semaphore.NewWeighted(size)} }

func (b *budget) await(ctx context.Context, size int64) error {
	if b.TryAcquire(size) {
		return nil
	}
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	return b.Acquire(ctx, size)
}

// replyPool bounds the output, reports and blobs that are in memory for callers. A tenant may have half of it.
type replyPool struct {
	all        *budget
	tenantSize int64
	tenants    sync.Map // of *budget
}

func newReplyPool(size int64) *replyPool {
	return &replyPool{all: newBudget(size), tenantSize: size / 2}
}

// portion is some bytes of a pool.
type portion struct {
	tenant, all *budget
	size        int64
}

func (p *replyPool) portion(tenant string, size int64) portion {
	own, known := p.tenants.Load(tenant)
	if !known {
		own, _ = p.tenants.LoadOrStore(tenant, newBudget(p.tenantSize))
	}
	return portion{tenant: own.(*budget), all: p.all, size: min(size, p.tenantSize)}
}

// meteredReply is the reply to a request, with the room that its content takes.
// Only the request's goroutine uses it. A nil one, which upkeep has, counts nothing.
type meteredReply struct {
	http.ResponseWriter
	call *call
	// size is all that is reserved, and counted is the part of it that held stands for.
	size, counted int64
	held          []portion
}

func (r *meteredReply) portion(size int64) portion {
	pool := r.call.room.usualReplies
	if size >= largeReplyBytes {
		pool = r.call.room.largeReplies
	}
	return pool.portion(r.call.caller.Tenant, size)
}

// tryReserve takes room for more bytes if that needs no wait.
func (r *meteredReply) tryReserve(more int64) bool {
	if r == nil {
		return true
	}
	if uncounted := r.size + more - r.counted; uncounted >= smallReplyBytes {
		p := r.portion(uncounted)
		if !p.tenant.TryAcquire(p.size) {
			return false
		}
		if !p.all.TryAcquire(p.size) {
			p.tenant.Release(p.size)
			return false
		}
		r.held, r.counted = append(r.held, p), r.size+more
	}
	r.size += more
	return true
}

// reserve waits for room for more bytes. It holds none meanwhile, so no two requests wait for each other.
func (r *meteredReply) reserve(ctx context.Context, more int64) error {
	if r.tryReserve(more) {
		return nil
	}
	size := r.size + more
	r.release()
	p := r.portion(size)
	if err := p.tenant.await(ctx, p.size); err != nil {
		return err
	}
	if err := p.all.await(ctx, p.size); err != nil {
		p.tenant.Release(p.size)
		return err
	}
	r.held, r.size, r.counted = []portion{p}, size, size
	return nil
}

// release gives back all room.
func (r *meteredReply) release() {
	if r == nil {
		return
	}
	for _, p := range r.held {
		p.all.Release(p.size)
		p.tenant.Release(p.size)
	}
	r.held, r.size, r.counted = nil, 0, 0
}

func (r *meteredReply) Write(p []byte) (written int, err error) {
	if len(r.held) == 0 {
		return r.ResponseWriter.Write(p)
	}
	for written < len(p) && err == nil {
		r.hurry(func() {
			var n int
			n, err = r.ResponseWriter.Write(p[written:min(written+replyPieceBytes, len(p))])
			written += n
		})
	}
	return written, err
}

// FlushError is for http.ResponseController, as is Unwrap.
func (r *meteredReply) FlushError() (err error) {
	r.hurry(func() { err = http.NewResponseController(r.ResponseWriter).Flush() })
	return err
}

func (r *meteredReply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// hurry breaks off a write that is slow while others wait for the reply's room.
func (r *meteredReply) hurry(write func()) {
	if len(r.held) == 0 {
		write()
		return
	}
	written, checked := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(slowRead, func() {
		defer close(checked)
		for !r.holdsUpOthers() {
			select {
			case <-written:
				return
			case <-time.After(slowRead / 10):
			}
		}
		_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Now())
	})
	write()
	if !timer.Stop() {
		close(written)
		<-checked
	}
}

func (r *meteredReply) holdsUpOthers() bool {
	for _, p := range r.held {
		if p.tenant.waiting.Load()+p.all.waiting.Load() > 0 {
			return true
		}
	}
	return false
}
