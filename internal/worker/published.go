package worker

import (
	"context"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
)

// publishedResults takes published results out of the ledger's outbox, many at a time. One
// that it fails to take out is merely published again.
type publishedResults struct {
	remove func(context.Context, []queue.Ref) error

	mu   sync.Mutex
	refs []queue.Ref
}

func (p *publishedResults) add(ref queue.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refs = append(p.refs, ref)
}

// run flushes once more when ctx ends.
func (p *publishedResults) run(ctx context.Context) {
	for retry.Sleep(ctx, 200*time.Millisecond) {
		p.flush()
	}
	p.flush()
}

func (p *publishedResults) flush() {
	p.mu.Lock()
	refs := p.refs
	p.refs = nil
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = p.remove(ctx, refs)
}
