package blobs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sandq/sandq/api"
)

const (
	// partBytes is the size of each part of a large object. S3 allows 10,000 parts.
	partBytes = 8 << 20
	// callTimeout bounds a call that moves no content, and any silence of the store.
	callTimeout = 15 * time.Second
)

// ErrBucketUnavailable marks every failure of a bucket, apart from its word that an object does not exist.
// A wrong permission is one too, since an operator can mend it and nothing is lost meanwhile.
var ErrBucketUnavailable = errors.New("the S3 store is unavailable")

// Bucket keeps objects in an S3-compatible store.
type Bucket struct {
	client    minio.Core
	transport *http.Transport
	location  *BucketURL
	// prefix starts the key of every object.
	prefix string
}

// OpenBucket returns the objects that a fleet has in a bucket. It makes no request, and needs a Close.
func OpenBucket(location *BucketURL, fleet string) (*Bucket, error) {
	secure := location.endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.DialContext = dialWatched
	client, err := minio.NewCore(location.endpoint.Host, &minio.Options{
		Creds: credentialsOf(location), Secure: secure, Region: location.region, Transport: transport, MaxRetries: 3,
	})
	if err != nil {
		return nil, err
	}
	return &Bucket{client: *client, transport: transport, location: location, prefix: path.Join(location.folder, "sandq-"+fleet) + "/"}, nil
}

func credentialsOf(location *BucketURL) *credentials.Credentials {
	if location.login == nil {
		return credentials.NewChainCredentials([]credentials.Provider{new(credentials.EnvAWS), new(credentials.FileAWSCredentials), new(credentials.IAM)})
	}
	secret, _ := location.login.Password()
	return credentials.NewStaticV4(location.login.Username(), secret, "")
}

// tryBucket writes, reads and deletes an object, and says which of those the store refuses.
func tryBucket(ctx context.Context, location *BucketURL) error {
	bucket, err := OpenBucket(location, "check")
	if err != nil {
		return err
	}
	defer bucket.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	name := api.NewID()
	size, err := bucket.Write(ctx, name, strings.NewReader(name), int64(len(name)))
	if err == nil {
		_, err = bucket.Has(ctx, name, size)
		err = cmp.Or(err, bucket.Delete(ctx, name))
	}
	if err == nil {
		_, err = bucket.List(ctx)
	}
	if err != nil { // no caller should wait for this one to pass
		return errors.New(err.Error() + "; check --s3-url: the bucket must exist, and its credentials must allow putting, getting, listing and deleting objects")
	}
	return nil
}

// failure keeps only the text of the library's error, or an io.EOF within it would pass for the end of an object.
func (b *Bucket) failure(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: cannot %s %s: %s", ErrBucketUnavailable, verb, b.location, err.Error())
}

func isNoSuchKey(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchKey }

// Write is part of Backend. It reads a small object whole before it sends it, so the library can repeat the request.
func (b *Bucket) Write(ctx context.Context, name string, content io.Reader, expected int64) (int64, error) {
	start := make([]byte, bufferFor(expected, partBytes))
	n, err := fill(content, start)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	body, size := io.Reader(bytes.NewReader(start[:n])), int64(n)
	rest := &errorNoter{content: content}
	if err == nil {
		body, size = io.MultiReader(body, rest), -1
	}
	stored, err := b.client.Client.PutObject(ctx, b.location.bucket, b.prefix+name, body, size, minio.PutObjectOptions{PartSize: partBytes})
	return stored.Size, cmp.Or(rest.err, b.failure("write to", err))
}

// errorNoter keeps the error of its content. The library takes io.ErrUnexpectedEOF for the content's end.
type errorNoter struct {
	content io.Reader
	err     error
}

func (e *errorNoter) Read(p []byte) (int, error) {
	n, err := e.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		e.err = err
		return 0, errors.New("the content broke off")
	}
	return n, err
}

// BufferBytes is part of Backend. The library has a buffer of its own.
func (b *Bucket) BufferBytes(size int64) int64 { return 2 * bufferFor(size, partBytes) }

// Has is part of Backend.
func (b *Bucket) Has(ctx context.Context, name string, size int64) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := b.client.StatObject(ctx, b.location.bucket, b.prefix+name, minio.StatObjectOptions{})
	if isNoSuchKey(err) {
		return false, nil
	}
	return found.Size == size, b.failure("read from", err)
}

// Read is part of Backend.
func (b *Bucket) Read(ctx context.Context, name string, size int64) io.ReadCloser {
	return &bucketReader{ctx: ctx, bucket: b, key: b.prefix + name, size: size}
}

// bucketReader asks again for the rest if its connection breaks, as stores drop that of a slow reader.
type bucketReader struct {
	ctx        context.Context
	bucket     *Bucket
	key        string
	size, read int64
	// body is nil between two requests. requestedAt is how much had been read when it was asked for.
	body        io.ReadCloser
	requestedAt int64
}

func (r *bucketReader) Read(p []byte) (int, error) {
	if r.read == r.size {
		return 0, io.EOF
	}
	if r.body == nil {
		if err := r.request(); err != nil {
			return 0, err
		}
	}
	n, err := r.body.Read(p)
	r.read += int64(n)
	if err == nil {
		return n, nil
	}
	_ = r.Close()
	if r.read == r.requestedAt {
		return 0, r.bucket.failure("read from", err)
	}
	return n, nil
}

func (r *bucketReader) request() error {
	var options minio.GetObjectOptions
	if r.read > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", r.read))
	}
	body, found, _, err := r.bucket.client.GetObject(r.ctx, r.bucket.location.bucket, r.key, options)
	if isNoSuchKey(err) {
		return ErrNotFound
	}
	if err != nil {
		return r.bucket.failure("read from", err)
	}
	if found.Size != r.size-r.read {
		return errors.Join(ErrNotFound, body.Close())
	}
	r.body, r.requestedAt = body, r.read
	return nil
}

func (r *bucketReader) Close() error {
	if r.body == nil {
		return nil
	}
	body := r.body
	r.body = nil
	return body.Close()
}

// List is part of Backend.
func (b *Bucket) List(ctx context.Context) (names []string, _ error) {
	for object := range b.client.ListObjectsIter(ctx, b.location.bucket, minio.ListObjectsOptions{Prefix: b.prefix, Recursive: true}) {
		if object.Err != nil {
			return names, b.failure("list", object.Err)
		}
		names = append(names, strings.TrimPrefix(object.Key, b.prefix))
	}
	return names, nil
}

// Delete is part of Backend.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	return b.failure("delete from", b.client.RemoveObject(ctx, b.location.bucket, b.prefix+name, minio.RemoveObjectOptions{}))
}

// Close drops idle connections.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }
