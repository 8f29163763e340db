package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/sandq/sandq/api"
)

// storeSlack is the dispatcher's time to store a blob after its last byte.
const storeSlack = time.Minute

// UploadBlob makes the first size bytes of content available to jobs, under the
// digest that it returns. Content that the dispatcher already has is not sent,
// and has its retention renewed. An *os.File or a *bytes.Reader will do.
func (c *Client) UploadBlob(ctx context.Context, content io.ReaderAt, size int64) (*api.Blob, error) {
	if size < 0 {
		return nil, api.Invalid("size", "is negative").Suggest("Give the content's length in bytes.")
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, &upload{source: content, size: size, progress: func() {}}); err != nil {
		return nil, err
	}
	blob := &api.Blob{Digest: api.FormatDigest(sum.Sum(nil)), Size: size}
	path := "/v1/blobs/" + blob.Digest
	// Each try asks first, in case only the reply to the last was lost.
	err := c.retry(ctx, func(func()) error {
		reply, err := c.send(ctx, request{method: http.MethodHead, path: path})
		if e, ok := errors.AsType[*api.Error](err); ok && e.Code == api.CodeBlobNotFound {
			reply, err = c.send(ctx, request{
				method: http.MethodPut, path: path, body: content, size: size, slack: storeSlack,
				header: http.Header{"Content-Type": {"application/octet-stream"}},
			})
		}
		if err != nil {
			return err
		}
		defer reply.Close()
		_, err = io.Copy(io.Discard, reply)
		return err
	})
	if err != nil {
		return nil, err
	}
	return blob, nil
}

// OpenBlob returns a blob's content, which the caller must close. The reader
// resumes after a break, and ends with io.EOF only if the content has the
// digest. Ending ctx interrupts a read.
func (c *Client) OpenBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	if err := api.ValidateDigest("digest", digest); err != nil {
		return nil, err
	}
	b := &blobReader{ctx: ctx, client: c, digest: digest, sum: sha256.New()}
	if err := c.retry(ctx, func(func()) error { return b.open() }); err != nil {
		return nil, err
	}
	return b, nil
}

type blobReader struct {
	ctx    context.Context
	client *Client
	digest string
	reply  *reply
	offset int64
	sum    hash.Hash
	// end is what every further Read returns.
	end error
}

// open gets a reply that stands at the offset.
func (b *blobReader) open() error {
	reply, err := b.client.send(b.ctx, request{method: http.MethodGet, path: "/v1/blobs/" + b.digest})
	if err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, reply, b.offset); err != nil && !errors.Is(err, io.EOF) {
		_ = reply.Close()
		return err
	}
	b.reply = reply
	return nil
}

func (b *blobReader) Read(p []byte) (n int, _ error) {
	if b.end != nil {
		return 0, b.end
	}
	b.end = b.client.retry(b.ctx, func(func()) (err error) {
		if b.reply == nil {
			if err := b.open(); err != nil {
				return err
			}
		}
		if n, err = b.reply.Read(p); err == nil || errors.Is(err, io.EOF) {
			return err
		}
		b.hangUp()
		if n > 0 {
			return nil
		}
		return err
	})
	b.offset += int64(n)
	b.sum.Write(p[:n])
	if errors.Is(b.end, io.EOF) && api.FormatDigest(b.sum.Sum(nil)) != b.digest {
		b.end = api.NewError(api.CodeDigestMismatch, "the %d bytes received do not have the digest %s", b.offset, b.digest).
			Suggest("Discard them and read the blob again. If that fails too, upload it again.")
	}
	return n, b.end
}

func (b *blobReader) hangUp() {
	if b.reply != nil {
		_ = b.reply.Close()
		b.reply = nil
	}
}

func (b *blobReader) Close() error {
	b.hangUp()
	b.end = fs.ErrClosed
	return nil
}
