// Package blobs is content-addressed storage for each tenant. The ledger knows
// which blobs exist and what needs them, and an object store has their bytes.
package blobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// ErrNotFound means that the tenant has no such blob, or that its bytes are gone.
var ErrNotFound = errors.New("there is no such blob")

// MismatchError reports content whose digest is not the one that names it.
type MismatchError struct{ Want, Got string }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("the content has the digest %s, not %s", e.Got, e.Want)
}

// Objects stores the content of blobs. Each object is written once, under a new name.
type Objects interface {
	// Write stores content and returns its size. An error of the reader is returned as it is.
	Write(ctx context.Context, name string, content io.Reader) (int64, error)
	// Has reports whether all of an object is still there.
	Has(ctx context.Context, name string, size int64) (bool, error)
	// Read returns a reader of exactly size bytes, or of the error bus.ErrMissing.
	Read(ctx context.Context, name string, size int64) io.Reader
	// List returns the names of all objects.
	List(ctx context.Context) ([]string, error)
	// Delete removes whatever exists of an object.
	Delete(ctx context.Context, name string) error
}

// Store reads and writes blobs.
type Store struct {
	Records *queue.Blobs
	Objects Objects
	Quota   Quota
}

// Quota makes Put refuse, with a *queue.QuotaError, a new blob that would take
// its tenant past MaxMB, unless that is 0.
type Quota struct {
	MaxMB int64
	// Uploading counts the bytes of all the tenant's calls of Put that are under way.
	Uploading *atomic.Int64
}

// Stat returns a blob's size, and renews its retention.
func (s Store) Stat(ctx context.Context, tenant, digest string) (int64, error) {
	blob, err := s.find(ctx, tenant, digest)
	return blob.Size, err
}

// find also returns the record of a blob whose bytes are gone.
func (s Store) find(ctx context.Context, tenant, digest string) (queue.Blob, error) {
	blob, err := s.Records.Use(ctx, tenant, digest)
	if errors.Is(err, queue.ErrNotFound) {
		return blob, ErrNotFound
	}
	if err != nil {
		return blob, err
	}
	whole, err := s.Objects.Has(ctx, blob.Object, blob.Size)
	if err == nil && !whole {
		err = ErrNotFound
	}
	return blob, err
}

// Open returns a blob's content and size. The reader fails instead of ending if
// the content is not what the digest says.
func (s Store) Open(ctx context.Context, tenant, digest string) (io.Reader, int64, error) {
	blob, err := s.find(ctx, tenant, digest)
	if err != nil {
		return nil, 0, err
	}
	return verify(s.Objects.Read(ctx, blob.Object, blob.Size), digest), blob.Size, nil
}

// Put reads all of content, and stores it unless the tenant has it. It returns the size.
func (s Store) Put(ctx context.Context, tenant, digest string, content io.Reader) (int64, error) {
	return s.putWithin(ctx, queue.MaxUploadTime, tenant, digest, content)
}

var errTooSlow = errors.New("the upload is out of time")

func (s Store) putWithin(ctx context.Context, limit time.Duration, tenant, digest string, content io.Reader) (int64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errTooSlow)
	defer cancel()
	size, err := s.put(ctx, tenant, digest, verify(interruptible{ctx, content}, digest))
	if err != nil && errors.Is(context.Cause(ctx), errTooSlow) {
		return 0, api.NewError(api.CodeLimitExceeded, "the upload took more than the limit of %g seconds", limit.Seconds()).Limit(limit.Seconds()).
			Suggest("Split the content into smaller blobs, compress it, or send it over a faster link.")
	}
	return size, err
}

// interruptible ends content that trickles in when ctx does.
type interruptible struct {
	ctx     context.Context
	content io.Reader
}

func (i interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.content.Read(p)
}

func (s Store) put(ctx context.Context, tenant, digest string, content io.Reader) (int64, error) {
	broken, err := s.find(ctx, tenant, digest)
	if err == nil {
		return io.Copy(io.Discard, content)
	}
	if !errors.Is(err, ErrNotFound) {
		return 0, err
	}
	if s.Quota.MaxMB > 0 && broken.Object == "" {
		stored, err := s.Records.StoredBytes(ctx, tenant)
		if err != nil {
			return 0, err
		}
		limited := &quotaReader{Quota: s.Quota, content: content, stored: stored}
		defer func() { s.Quota.Uploading.Add(-limited.read) }()
		content = limited
	}
	blob := queue.Blob{Object: api.NewID()}
	if err := s.Records.BeginObject(ctx, blob.Object); err != nil {
		return 0, err
	}
	if blob.Size, err = s.Objects.Write(ctx, blob.Object, content); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = s.Records.AbandonObject(ctx, blob.Object) // this only frees the room sooner
		return 0, err
	}
	return blob.Size, s.Records.Commit(ctx, tenant, digest, blob, broken.Object, s.Quota.MaxMB)
}

// quotaReader stops content as soon as it is clear that it will not fit.
type quotaReader struct {
	Quota
	content      io.Reader
	stored, read int64
}

func (r *quotaReader) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	r.read += int64(n)
	if n > 0 && r.stored+r.Uploading.Add(int64(n)) > r.MaxMB<<20 {
		return 0, &queue.QuotaError{Quota: queue.QuotaStored, Limit: r.MaxMB}
	}
	return n, err
}

// EmptyTrash deletes the bytes that no blob needs.
func (s Store) EmptyTrash(ctx context.Context) error {
	for {
		objects, err := s.Records.LeaseTrash(ctx)
		if err != nil || len(objects) == 0 {
			return err
		}
		for _, object := range objects {
			if err := s.Objects.Delete(ctx, object); err != nil {
				return err
			}
			if err := s.Records.ForgetObject(ctx, object); err != nil {
				return err
			}
		}
	}
}

// DeleteStrays deletes bytes that the ledger does not know: a write can reach
// JetStream after its object was deleted, and a crash there can undo a deletion.
func (s Store) DeleteStrays(ctx context.Context) error {
	objects, err := s.Objects.List(ctx)
	for some := range slices.Chunk(objects, 500) {
		strays, err := s.Records.UnknownObjects(ctx, some)
		for i := 0; i < len(strays) && err == nil; i++ {
			err = s.Objects.Delete(ctx, strays[i])
		}
		if err != nil {
			return err
		}
	}
	return err
}

// DigestOf reads all of content and returns its digest.
func DigestOf(content io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, content)
	return api.FormatDigest(sum.Sum(nil)), err
}

type verifier struct {
	content io.Reader
	sum     hash.Hash
	want    string
}

func verify(content io.Reader, digest string) io.Reader {
	return &verifier{content: content, sum: sha256.New(), want: digest}
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.content.Read(p)
	v.sum.Write(p[:n])
	if errors.Is(err, io.EOF) {
		if got := api.FormatDigest(v.sum.Sum(nil)); got != v.want {
			return n, &MismatchError{Want: v.want, Got: got}
		}
	}
	return n, err
}
