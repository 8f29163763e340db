package blobs

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// bucketListAge is how long a daemon relies on the ledger's list of buckets.
const bucketListAge = time.Second

// backends finds the back end of each object. An object in a bucket is named "<bucket's id>_<id>",
// and one in JetStream has only an id.
type backends struct {
	jetStream Backend
	records   *queue.Buckets

	mu     sync.Mutex
	list   queue.BucketList
	readAt time.Time
	// opened has the buckets that have been used, by their URLs.
	opened map[string]*Bucket
}

// forNewObject returns a new name, and the back end that takes it.
func (b *backends) forNewObject(ctx context.Context) (string, Backend, error) {
	list, err := b.buckets(ctx, bucketListAge)
	if err != nil || list.Current == "" {
		return api.NewID(), b.jetStream, err
	}
	bucket, err := b.open(list, list.Current)
	return list.Current + "_" + api.NewID(), bucket, err
}

func (b *backends) of(ctx context.Context, name string) (Backend, error) {
	id, _, inBucket := strings.Cut(name, "_")
	if !inBucket {
		return b.jetStream, nil
	}
	list, err := b.buckets(ctx, bucketListAge)
	if err == nil && list.URLs[id] == "" {
		list, err = b.buckets(ctx, 0)
	}
	if err != nil {
		return nil, err
	}
	return b.open(list, id)
}

// inUse returns JetStream, and the bucket that takes new objects if there is one.
func (b *backends) inUse(ctx context.Context) ([]Backend, error) {
	name, current, err := b.forNewObject(ctx)
	if err != nil || !strings.Contains(name, "_") {
		return []Backend{b.jetStream}, err
	}
	return []Backend{b.jetStream, current}, nil
}

// buckets returns the ledger's list, as it was at most maxAge ago.
func (b *backends) buckets(ctx context.Context, maxAge time.Duration) (queue.BucketList, error) {
	b.mu.Lock()
	list, fresh := b.list, time.Since(b.readAt) < maxAge
	b.mu.Unlock()
	if fresh {
		return list, nil
	}
	list, err := b.records.List(ctx)
	if err != nil {
		return list, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.list, b.readAt = list, time.Now()
	return list, nil
}

func (b *backends) forgetList() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readAt = time.Time{}
}

func (b *backends) open(list queue.BucketList, id string) (*Bucket, error) {
	address := list.URLs[id]
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.opened[address] != nil {
		return b.opened[address], nil
	}
	location, err := ParseBucketURL(address)
	if err != nil {
		return nil, fmt.Errorf("the ledger's bucket %s: %w", id, err)
	}
	bucket, err := OpenBucket(location, list.Fleet)
	if err == nil {
		b.opened[address] = bucket
	}
	return bucket, err
}

// UseBucket has the fleet store new objects in a bucket, or in JetStream if location is nil. It first
// tries a bucket whose URL is new to the fleet, so a known one may be away at the time.
func (o *Objects) UseBucket(ctx context.Context, location *BucketURL) error {
	defer o.backends.forgetList()
	records := o.backends.records
	if location == nil {
		return records.ClearCurrent(ctx)
	}
	known, err := records.List(ctx)
	if err == nil && known.URLs[location.id()] != location.whole {
		err = tryBucket(ctx, location)
	}
	if err != nil {
		return err
	}
	return records.SetCurrent(ctx, location.id(), location.whole)
}

// Close drops the idle connections to buckets.
func (o *Objects) Close() {
	o.backends.mu.Lock()
	defer o.backends.mu.Unlock()
	for _, bucket := range o.backends.opened {
		bucket.Close()
	}
}
