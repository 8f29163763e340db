package queue

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	blobUseScript    = loadScript("blob_use")
	blobBeginScript  = loadScript("blob_begin")
	blobCommitScript = loadScript("blob_commit")
)

// MaxUploadTime is how long an object may take to become a blob.
const MaxUploadTime = time.Hour

// Blob says where the content of a digest is.
type Blob struct {
	Object string
	Size   int64
}

func blobName(tenant, digest string) string { return tenant + ":" + digest }

// Blobs records which object holds the content of each blob, and which objects may be deleted.
type Blobs struct{ client connection }

// Use returns a tenant's blob, and renews its retention.
func (b *Blobs) Use(ctx context.Context, tenant, digest string) (Blob, error) {
	reply, err := run(ctx, b.client, blobUseScript, script.Args{"name": blobName(tenant, digest)}).Slice()
	return Blob{Object: text(reply, 0), Size: integer(text(reply, 1))}, notFound(err)
}

// Missing returns those of the digests that a tenant lacks.
func (b *Blobs) Missing(ctx context.Context, tenant string, digests []string) (map[string]bool, error) {
	replies, err := redisOf(b.client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, digest := range digests {
			p.Exists(ctx, keys.Blob(blobName(tenant, digest)))
		}
		return nil
	})
	missing := map[string]bool{}
	for i, reply := range replies {
		if reply.(*redis.IntCmd).Val() == 0 {
			missing[digests[i]] = true
		}
	}
	return missing, classify(err)
}

// BeginObject is called before an object is written. Unless Commit follows
// within MaxUploadTime, the object becomes trash.
func (b *Blobs) BeginObject(ctx context.Context, object string) error {
	return run(ctx, b.client, blobBeginScript, script.Args{
		"object":         object,
		"trash_after_us": (MaxUploadTime + time.Minute).Microseconds(),
	}).Err()
}

// AbandonObject makes an object that was begun trash at once.
func (b *Blobs) AbandonObject(ctx context.Context, object string) error {
	return run(ctx, b.client, blobBeginScript, script.Args{"object": object, "trash_after_us": 0}).Err()
}

// Commit records a written object as a tenant's blob. If the blob has another object
// already, that one stays unless it is the broken one. The tenant may store maxMB, unless that is 0.
func (b *Blobs) Commit(ctx context.Context, tenant, digest string, blob Blob, broken string, maxMB int64) error {
	fits, err := run(ctx, b.client, blobCommitScript, script.Args{
		"name":          blobName(tenant, digest),
		"object":        blob.Object,
		"size":          blob.Size,
		"broken_object": broken,
		"max_bytes":     maxMB << 20,
	}).Bool()
	if err == nil && !fits {
		return &QuotaError{Quota: QuotaStored, Limit: maxMB}
	}
	return err
}

// LeaseTrash returns some objects that no blob needs. They come again after a minute
// unless ForgetObject is told of them.
func (b *Blobs) LeaseTrash(ctx context.Context) ([]string, error) {
	return leaseDue(ctx, b.client, keys.Trash, time.Minute)
}

// ForgetObject takes an object off the list of trash.
func (b *Blobs) ForgetObject(ctx context.Context, object string) error {
	_, err := redisOf(b.client).TxPipelined(ctx, func(p redis.Pipeliner) error {
		p.ZRem(ctx, keys.Trash, object)
		p.SRem(ctx, keys.Objects, object)
		return nil
	})
	return classify(err)
}

// UnknownObjects returns those of some objects that are neither a blob's, nor trash, nor being written.
func (b *Blobs) UnknownObjects(ctx context.Context, objects []string) (strays []string, err error) {
	members := make([]any, len(objects))
	for i, object := range objects {
		members[i] = object
	}
	known, err := redisOf(b.client).SMIsMember(ctx, keys.Objects, members...).Result()
	for i := range known {
		if !known[i] {
			strays = append(strays, objects[i])
		}
	}
	return strays, classify(err)
}

// StoredBytes returns the size of all of a tenant's blobs.
func (b *Blobs) StoredBytes(ctx context.Context, tenant string) (int64, error) {
	bytes, err := redisOf(b.client).HGet(ctx, keys.StoredBytes, tenant).Int64()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	return bytes, classify(err)
}
