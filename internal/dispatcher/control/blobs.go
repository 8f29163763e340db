package control

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/dispatcher/replybudget"
	"github.com/sandq/sandq/internal/queue"
)

// Blobs stores, returns and deletes a tenant's content by its digest.
type Blobs struct {
	access   *Access
	store    blobs.Store
	capacity *fleetstatus.Capacity
	maxBytes int64
}

// Upload is content that a caller sends.
type Upload struct {
	// Size is below 0 if it is not known in advance.
	Size int64
	// Open returns the content. It, or else a read, fails with request_too_large above maxBytes.
	Open func(maxBytes int64) (io.Reader, error)
	// AwaitsConsent says that the caller sends nothing until the first read.
	AwaitsConsent bool
}

// decline reads the content of a refused upload, because a caller that is cut off while it sends would not hear why.
func (u Upload) decline(content io.Reader) {
	if !u.AwaitsConsent {
		_, _ = io.Copy(io.Discard, content)
	}
}

// suggestIfTooLarge gives an upload that is too large its remedy.
func suggestIfTooLarge(err error, remedy string) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeRequestTooLarge {
		return refusal.Suggest("%s", remedy)
	}
	return err
}

// Put stores a blob.
func (b *Blobs) Put(ctx context.Context, caller *Caller, digest string, upload Upload) (*api.Blob, error) {
	return perform(ctx, b.access, caller, PutBlob, about("digest", digest), func() (*api.Blob, error) {
		if refusal := api.ValidateDigest("digest", digest); refusal != nil {
			return nil, refusal
		}
		size, err := b.put(ctx, caller.Tenant(), digest, upload)
		if mismatch, ok := errors.AsType[*blobs.MismatchError](err); ok {
			return nil, api.NewError(api.CodeDigestMismatch, "%v", mismatch).At("digest")
		}
		return &api.Blob{Digest: digest, Size: size}, suggestIfTooLarge(err, "Split the content, or have the operator raise --max-blob-mb.")
	})
}

func (b *Blobs) put(ctx context.Context, tenant, digest string, upload Upload) (int64, error) {
	content, err := upload.Open(b.maxBytes)
	if err != nil {
		return 0, err
	}
	if err := b.capacity.AdmitRecord(tenant, "", fleetstatus.RecordBytes); err != nil {
		upload.decline(content)
		return 0, err
	}
	read := &readNoter{content: content}
	size, err := b.store.Put(ctx, digest, blobs.Content{Tenant: tenant, Reader: read, Size: upload.Size, Urgency: queue.NewWork}, queue.BlobPurpose{Kind: queue.BlobUpload})
	if blobs.IsLackOfRoom(err) || errors.Is(err, blobs.ErrBucketUnavailable) {
		upload.AwaitsConsent = upload.AwaitsConsent && !read.begun
		upload.decline(content)
	}
	if over, ok := errors.AsType[*queue.QuotaError](err); ok {
		refusal := explainQuota(over)
		refusal.Retryable = upload.Size <= over.Limit<<20 // or no wait would make room
		return 0, refusal
	}
	return size, err
}

// readNoter notes whether anything has asked for its content.
type readNoter struct {
	content io.Reader
	begun   bool
}

func (r *readNoter) Read(p []byte) (int, error) {
	r.begun = true
	return r.content.Read(p)
}

// Check returns a blob's size. Its caller then skips an upload, so the blob is kept like one.
func (b *Blobs) Check(ctx context.Context, caller *Caller, digest string) (*api.Blob, error) {
	return b.onBlob(ctx, caller, GetBlob, digest, b.store.Keep)
}

// Delete deletes a blob that no job needs, and returns what it was.
func (b *Blobs) Delete(ctx context.Context, caller *Caller, digest string) (*api.Blob, error) {
	return b.onBlob(ctx, caller, DeleteBlob, digest, b.store.Records.Delete)
}

func (b *Blobs) onBlob(
	ctx context.Context, caller *Caller, op Operation, digest string, do func(ctx context.Context, tenant, digest string) (size int64, _ error),
) (*api.Blob, error) {
	return perform(ctx, b.access, caller, op, about("digest", digest), func() (*api.Blob, error) {
		if refusal := api.ValidateDigest("digest", digest); refusal != nil {
			return nil, refusal
		}
		size, err := do(ctx, caller.Tenant(), digest)
		switch {
		case errors.Is(err, blobs.ErrNotFound), errors.Is(err, queue.ErrNotFound):
			return nil, blobNotFound(digest)
		case errors.Is(err, queue.ErrInUse):
			return nil, api.NewError(api.CodeBlobInUse, "a job has the blob %s as an input or an output file", digest).At("digest")
		}
		return &api.Blob{Digest: digest, Size: size}, err
	})
}

// Download is a blob of which nothing has been read. It needs a Send.
type Download struct {
	Size    int64
	content io.ReadCloser
	memory  *replybudget.Reservation
}

// Open finds a blob, and renews its retention.
func (b *Blobs) Open(ctx context.Context, caller *Caller, digest string) (*Download, error) {
	return perform(ctx, b.access, caller, GetBlob, nil, func() (*Download, error) { return b.open(ctx, caller, digest) })
}

// ReadOutputFile returns a whole blob, whose memory has been reserved with its job's by View.FileBytes.
func (b *Blobs) ReadOutputFile(ctx context.Context, caller *Caller, digest string) ([]byte, error) {
	return perform(ctx, b.access, caller, GetBlob, nil, func() ([]byte, error) {
		download, err := b.open(ctx, caller, digest)
		if err != nil {
			return nil, err
		}
		defer download.content.Close()
		return io.ReadAll(download.content)
	})
}

func (b *Blobs) open(ctx context.Context, caller *Caller, digest string) (*Download, error) {
	if refusal := api.ValidateDigest("digest", digest); refusal != nil {
		return nil, refusal
	}
	content, size, err := b.store.Open(ctx, caller.Tenant(), digest)
	if errors.Is(err, blobs.ErrNotFound) {
		return nil, blobNotFound(digest)
	}
	return &Download{Size: size, content: content, memory: caller.reply}, err
}

// Send writes the whole blob, with memory for one stored chunk at a time.
func (d *Download) Send(ctx context.Context, w io.Writer) error {
	defer d.content.Close()
	for left := d.Size; ; left -= blobs.ChunkBytes {
		if err := d.memory.Reserve(ctx, min(left, blobs.ChunkBytes)); err != nil {
			return err
		}
		_, err := io.CopyN(w, d.content, blobs.ChunkBytes)
		d.memory.Release()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
