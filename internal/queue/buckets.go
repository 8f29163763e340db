package queue

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue/keys"
)

// Buckets records the S3 buckets that have held the fleet's objects. So only dispatchers need the
// setting, and an object stays readable after the setting has changed.
type Buckets struct{ client connection }

// BucketList is all that Buckets has.
type BucketList struct {
	// URLs has every bucket by its id.
	URLs map[string]string
	// Current is the id of the one that takes new objects. It is empty while JetStream does.
	Current string
	// Fleet names this fleet's folder in each bucket, so that fleets can share one.
	Fleet string
}

// List returns the buckets.
func (b *Buckets) List(ctx context.Context) (BucketList, error) {
	fields, err := redisOf(b.client).HGetAll(ctx, keys.Buckets).Result()
	list := BucketList{URLs: fields, Current: fields["current"], Fleet: fields["fleet"]}
	delete(fields, "current")
	delete(fields, "fleet")
	return list, classify(err)
}

// SetCurrent has a bucket take all new objects.
func (b *Buckets) SetCurrent(ctx context.Context, id, url string) error {
	_, err := redisOf(b.client).TxPipelined(ctx, func(p redis.Pipeliner) error {
		p.HSetNX(ctx, keys.Buckets, "fleet", api.NewID())
		p.HSet(ctx, keys.Buckets, id, url, "current", id)
		return nil
	})
	return classify(err)
}

// ClearCurrent has JetStream take all new objects.
func (b *Buckets) ClearCurrent(ctx context.Context) error {
	return classify(redisOf(b.client).HDel(ctx, keys.Buckets, "current").Err())
}
