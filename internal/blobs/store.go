// Package blobs owns the fleet's object store, which is JetStream or an S3 bucket. Objects hold the output
// of jobs, and blobs: a tenant's content by its digest. The ledger knows which exist, and what needs them.
package blobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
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

// Store reads and writes blobs.
type Store struct {
	Records *queue.Blobs
	Objects *Objects
}

// Stat returns a blob's size, and renews its retention.
func (s Store) Stat(ctx context.Context, tenant, digest string) (int64, error) {
	blob, err := s.find(ctx, tenant, digest, queue.BlobPurpose{})
	return blob.Size, err
}

// Keep is Stat for a caller who will rely on the blob as if it had uploaded it.
func (s Store) Keep(ctx context.Context, tenant, digest string) (int64, error) {
	blob, err := s.find(ctx, tenant, digest, queue.BlobPurpose{Kind: queue.BlobUpload})
	return blob.Size, err
}

// find also returns the record of a blob whose bytes are gone.
func (s Store) find(ctx context.Context, tenant, digest string, purpose queue.BlobPurpose) (queue.Blob, error) {
	blob, err := s.Records.Use(ctx, tenant, digest, purpose)
	if errors.Is(err, queue.ErrNotFound) {
		return blob, ErrNotFound
	}
	if err != nil {
		return blob, err
	}
	whole, err := s.Objects.Has(ctx, blob)
	if err == nil && !whole {
		err = ErrNotFound
	}
	return blob, err
}

// Open returns a blob's content and size. The reader fails instead of ending if
// the content is not what the digest says.
func (s Store) Open(ctx context.Context, tenant, digest string) (io.ReadCloser, int64, error) {
	blob, err := s.find(ctx, tenant, digest, queue.BlobPurpose{})
	if err != nil {
		return nil, 0, err
	}
	content, err := s.open(ctx, blob, digest)
	return content, blob.Size, err
}

func (s Store) open(ctx context.Context, blob queue.Blob, digest string) (io.ReadCloser, error) {
	content, err := s.Objects.Open(ctx, blob)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{verify(content, digest), content}, nil
}

// Put reads all of content, and stores it unless the tenant has it. It returns the size.
func (s Store) Put(ctx context.Context, digest string, content Content, purpose queue.BlobPurpose) (int64, error) {
	return s.putWithin(ctx, queue.MaxUploadTime, digest, content, purpose)
}

var errTooSlow = errors.New("the upload is out of time")

func (s Store) putWithin(ctx context.Context, limit time.Duration, digest string, content Content, purpose queue.BlobPurpose) (int64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errTooSlow)
	defer cancel()
	content.Reader = verify(interruptible{ctx, content.Reader}, digest)
	size, err := s.put(ctx, digest, content, purpose)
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

func (s Store) put(ctx context.Context, digest string, content Content, purpose queue.BlobPurpose) (int64, error) {
	broken, err := s.find(ctx, content.Tenant, digest, purpose)
	if err == nil {
		return io.Copy(io.Discard, content.Reader)
	}
	if !errors.Is(err, ErrNotFound) {
		return 0, err
	}
	if broken.Object != "" { // its tenant is charged for it already
		content.Urgency = max(content.Urgency, queue.AcceptedWork)
	}
	blob, err := s.Objects.Write(ctx, content)
	if err != nil {
		return 0, err
	}
	return blob.Size, s.Records.Commit(ctx, content.Tenant, digest, blob, broken.Object, purpose)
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
