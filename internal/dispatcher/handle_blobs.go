package dispatcher

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

func (c *call) digest() (string, error) {
	digest := c.r.PathValue("digest")
	if refusal := api.ValidateDigest("digest", digest); refusal != nil {
		return "", refusal
	}
	return digest, nil
}

func (c *call) putBlob() error {
	digest, err := c.digest()
	if err != nil {
		return err
	}
	var size int64
	body, err := c.body(c.cfg.MaxBlobMB << 20)
	if err == nil {
		size, err = c.storeBlob(digest, body)
	}
	if mismatch, ok := errors.AsType[*blobs.MismatchError](err); ok {
		return api.NewError(api.CodeDigestMismatch, "%v", mismatch).At("digest")
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeRequestTooLarge {
		return refusal.Suggest("Split the content, or have the operator raise --max-blob-mb.")
	}
	return c.reply(api.Blob{Digest: digest, Size: size}, err)
}

func (c *call) storeBlob(digest string, body io.Reader) (int64, error) {
	// A caller that is cut off while it sends would not hear why.
	drain := func() { _, _ = io.Copy(io.Discard, body) }
	if refusal := c.gate.admitBlob(c.r.ContentLength); refusal != nil {
		if c.r.Header.Get("Expect") == "" {
			drain()
		}
		return 0, refusal
	}
	store := c.blobs
	store.Quota = blobs.Quota{MaxMB: int64(c.tenant(c.caller.Tenant).MaxStoredMB), Uploading: &c.usageOf(c.caller.Tenant).uploading}
	size, err := store.Put(c.ctx, c.caller.Tenant, digest, body)
	if over, ok := errors.AsType[*queue.QuotaError](err); ok {
		drain()
		refusal := explainQuota(over)
		refusal.Retryable = c.r.ContentLength <= over.Limit<<20 // or no wait would make room
		return 0, refusal
	}
	return size, err
}

func (c *call) getBlob() error {
	digest, err := c.digest()
	if err != nil {
		return err
	}
	content, size, err := c.blobs.Open(c.ctx, c.caller.Tenant, digest)
	if errors.Is(err, blobs.ErrNotFound) {
		return blobNotFound(digest)
	}
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", string(rawBytes))
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	if c.r.Method == http.MethodHead {
		return nil
	}
	if err := c.sendBlob(content, size); !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler) // the status is sent, so only a broken connection can say it
	}
	return nil
}

// sendBlob takes room for one stored chunk at a time, and returns io.EOF after the last.
func (c *call) sendBlob(content io.Reader, size int64) (err error) {
	for left := size; err == nil; left -= results.ObjectChunkBytes {
		if err = c.out.reserve(c.ctx, min(left, results.ObjectChunkBytes)); err == nil {
			_, err = io.CopyN(replyWriter{c.w}, content, results.ObjectChunkBytes)
		}
		c.out.release()
	}
	return err
}
