package blobs

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/internal/queue"
)

// Parts reads and writes the blobs of one tenant that make up larger content. They are temporary, and stay
// because other blobs pin them. So it renews no retention, and a read writes nothing to the ledger.
type Parts struct {
	store  Store
	tenant string
}

// Parts returns those of a tenant.
func (s Store) Parts(tenant string) Parts { return Parts{store: s, tenant: tenant} }

// Open is like Store.Open.
func (p Parts) Open(ctx context.Context, digest string) (io.ReadCloser, error) {
	blob, err := p.store.Records.Get(ctx, p.tenant, digest)
	if errors.Is(err, queue.ErrNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return p.store.open(ctx, blob, digest)
}

// Has reports whether all of a blob is in the store.
func (p Parts) Has(ctx context.Context, digest string) (bool, error) {
	_, whole, err := p.find(ctx, digest)
	return whole, err
}

func (p Parts) find(ctx context.Context, digest string) (blob queue.Blob, whole bool, err error) {
	blob, err = p.store.Records.Get(ctx, p.tenant, digest)
	if errors.Is(err, queue.ErrNotFound) {
		return blob, false, nil
	}
	if err == nil {
		whole, err = p.store.Objects.Has(ctx, blob)
	}
	return blob, whole, err
}

// Put stores data that has this digest, unless the tenant has it. It reports whether it may have stored it.
func (p Parts) Put(ctx context.Context, digest string, data []byte, urgency queue.Urgency) (stored bool, _ error) {
	broken, whole, err := p.find(ctx, digest)
	if whole || err != nil {
		return false, err
	}
	blob, err := p.store.Objects.Write(ctx, Content{Tenant: p.tenant, Reader: bytes.NewReader(data), Size: int64(len(data)), Urgency: urgency})
	if err != nil {
		return false, err
	}
	// If the write were given up now, its object would take room for an hour.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return true, p.store.Records.Commit(ctx, p.tenant, digest, blob, broken.Object, queue.BlobPurpose{Kind: queue.BlobTemporary})
}

// Link makes a blob pin its parts. The error is a *queue.MissingBlobError if any is gone.
func (p Parts) Link(ctx context.Context, digest string, parts []string) error {
	return p.store.Records.Link(ctx, p.tenant, digest, parts)
}

// Abandon frees the room of those of the blobs that nothing pins.
func (p Parts) Abandon(ctx context.Context, digests []string) error {
	return p.store.Records.Abandon(ctx, p.tenant, digests)
}
