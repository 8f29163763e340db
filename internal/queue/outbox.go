package queue

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/queue/keys"
)

// Outbox has the final jobs whose results may not have reached NATS.
type Outbox struct{ client connection }

// Lease returns some jobs whose results a dispatcher should publish now. They come
// again after a few seconds unless they are removed.
func (o *Outbox) Lease(ctx context.Context) ([]*Record, error) {
	names, err := leaseDue(ctx, o.client, keys.Outbox, 5*time.Second)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	return readJobs(ctx, o.client, parseRefs(names))
}

// Remove takes results out of the outbox.
func (o *Outbox) Remove(ctx context.Context, refs []Ref) error {
	if len(refs) == 0 {
		return nil
	}
	members := make([]any, len(refs))
	for i, ref := range refs {
		members[i] = ref.String()
	}
	return classify(redisOf(o.client).ZRem(ctx, keys.Outbox, members...).Err())
}
