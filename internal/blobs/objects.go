package blobs

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/share"
)

// maxBufferedBytes bounds the memory of all the writes of one daemon that are under way.
const maxBufferedBytes = 256 << 20

// growthBytes is how much more is counted each time that an object of unknown size outgrows its count.
const growthBytes = 1 << 20

// Backend holds the bytes of objects. Each object is written once, under a new name.
type Backend interface {
	// Write stores content and returns its size. The size that it is given is below 0 if that is
	// unknown. An error of the reader is returned as it is.
	Write(ctx context.Context, name string, content io.Reader, size int64) (int64, error)
	// BufferBytes is the memory that such a write takes.
	BufferBytes(size int64) int64
	// Has reports whether all of an object is still there.
	Has(ctx context.Context, name string, size int64) (bool, error)
	// Read returns a reader of exactly size bytes. It fails with ErrNotFound if any of them is gone.
	Read(ctx context.Context, name string, size int64) io.ReadCloser
	// List returns the names of all objects.
	List(ctx context.Context) ([]string, error)
	// Delete removes whatever exists of an object.
	Delete(ctx context.Context, name string) error
}

// Objects writes, reads and deletes the objects that hold blobs and the output of jobs. It counts
// each against its tenant's share of the store.
type Objects struct {
	records  *queue.Objects
	backends *backends
	buffers  *share.Limiter
}

// NewObjects returns the objects of a fleet. They are in JetStream, or in a bucket that the ledger names.
func NewObjects(ledger *queue.Ledger, js *bus.JetStream) *Objects {
	return &Objects{
		records:  ledger.Objects,
		backends: &backends{jetStream: NewJetStream(js), records: ledger.Buckets, opened: map[string]*Bucket{}},
		buffers:  share.NewLimiter(maxBufferedBytes, 1),
	}
}

// Content is bytes that are to be stored.
type Content struct {
	Tenant string
	Reader io.Reader
	// Size is below 0 if it is not known in advance.
	Size    int64
	Urgency queue.Urgency
}

// Write stores a new object, which becomes trash unless a blob or a job soon owns it. If the tenant has
// no room, the error is a *queue.NoRoomError or a *queue.QuotaError.
func (o *Objects) Write(ctx context.Context, content Content) (object queue.Blob, err error) {
	name, backend, err := o.backends.forNewObject(ctx)
	if err != nil {
		return object, err
	}
	counted := &countedReader{content: content.Reader, counted: max(content.Size, 0), count: func(size int64) error {
		return o.records.Begin(ctx, content.Tenant, name, size, content.Urgency)
	}}
	if err := counted.count(counted.counted); err != nil {
		if queue.Temporary(err) { // the call may have taken effect
			o.abandon(ctx, name)
		}
		return object, err
	}
	size, err := o.writeBuffered(ctx, backend, name, counted, content)
	// A bucket that is away cannot delete the object either, so each try of a write would stay
	// charged. If the bucket has stored it after all, DeleteStrays finds it.
	forgotten := errors.Is(err, ErrBucketUnavailable) && o.records.Forget(ctx, []string{name}) == nil
	if err != nil && !forgotten {
		o.abandon(ctx, name)
	}
	return queue.Blob{Object: name, Size: size}, err
}

// abandon only frees an object's room sooner, so it may fail.
func (o *Objects) abandon(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = o.records.Abandon(ctx, name)
}

func (o *Objects) writeBuffered(ctx context.Context, backend Backend, name string, reader io.Reader, content Content) (int64, error) {
	release, err := o.buffers.Acquire(ctx, content.Tenant, backend.BufferBytes(content.Size))
	if err != nil {
		return 0, err
	}
	defer release()
	return backend.Write(ctx, name, reader, content.Size)
}

// IsLackOfRoom reports whether a write has failed because its tenant, or the whole store, has no room.
func IsLackOfRoom(err error) bool {
	_, overShare := errors.AsType[*queue.NoRoomError](err)
	_, overQuota := errors.AsType[*queue.QuotaError](err)
	return overShare || overQuota || errors.Is(err, bus.ErrFull)
}

// countedReader has more bytes counted against a tenant before it passes them on.
type countedReader struct {
	content       io.Reader
	count         func(size int64) error
	read, counted int64
}

func (r *countedReader) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	r.read += int64(n)
	if r.read <= r.counted {
		return n, err
	}
	r.counted = r.read + max(growthBytes, r.read/8)
	if r.count(r.counted) != nil { // what has been read may still fit
		r.counted = r.read
		if refusal := r.count(r.counted); refusal != nil {
			return 0, refusal
		}
	}
	return n, err
}

// Has reports whether all of an object is still there.
func (o *Objects) Has(ctx context.Context, object queue.Blob) (bool, error) {
	backend, err := o.backends.of(ctx, object.Object)
	if err != nil {
		return false, err
	}
	return backend.Has(ctx, object.Object, object.Size)
}

// Open returns a reader of an object. It fails with ErrNotFound if any of its bytes is gone.
func (o *Objects) Open(ctx context.Context, object queue.Blob) (io.ReadCloser, error) {
	backend, err := o.backends.of(ctx, object.Object)
	if err != nil {
		return nil, err
	}
	return backend.Read(ctx, object.Object, object.Size), nil
}
