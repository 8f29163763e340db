package queue

import (
	"context"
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

// UseBlob returns a tenant's blob, and renews its retention.
func (l *Ledger) UseBlob(ctx context.Context, tenant, digest string) (Blob, error) {
	reply, err := l.run(ctx, blobUseScript, script.Args{"name": blobName(tenant, digest)}).Slice()
	return Blob{Object: text(reply, 0), Size: integer(text(reply, 1))}, notFound(err)
}

// MissingBlobs returns those of the digests that a tenant lacks.
func (l *Ledger) MissingBlobs(ctx context.Context, tenant string, digests []string) (map[string]bool, error) {
	replies, err := l.client.Pipelined(ctx, func(p redis.Pipeliner) error {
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

// BeginBlob is called before an object is written. Unless CommitBlob follows
// within MaxUploadTime, the object becomes trash.
func (l *Ledger) BeginBlob(ctx context.Context, object string) error {
	return l.run(ctx, blobBeginScript, script.Args{
		"object":         object,
		"trash_after_us": (MaxUploadTime + time.Minute).Microseconds(),
	}).Err()
}

// AbandonBlob makes an object that was begun trash at once.
func (l *Ledger) AbandonBlob(ctx context.Context, object string) error {
	return l.run(ctx, blobBeginScript, script.Args{"object": object, "trash_after_us": 0}).Err()
}

// CommitBlob records a written object as a tenant's blob. If the blob has
// another object already, that one stays unless it is the broken one.
func (l *Ledger) CommitBlob(ctx context.Context, tenant, digest string, blob Blob, broken string) error {
	return l.CommitBlobWithin(ctx, tenant, digest, blob, broken, 0)
}

// CommitBlobWithin is CommitBlob for a tenant that may store maxMB, unless that is 0.
func (l *Ledger) CommitBlobWithin(ctx context.Context, tenant, digest string, blob Blob, broken string, maxMB int64) error {
	fits, err := l.run(ctx, blobCommitScript, script.Args{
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

// Trash returns some objects that no blob needs. They come again after a minute
// unless Deleted is told of them.
func (l *Ledger) Trash(ctx context.Context) ([]string, error) {
	return l.run(ctx, leaseDueScript, script.Args{"key": keys.Trash, "lease_us": time.Minute.Microseconds()}).StringSlice()
}

// Deleted takes an object off the list of trash.
func (l *Ledger) Deleted(ctx context.Context, object string) error {
	_, err := l.client.TxPipelined(ctx, func(p redis.Pipeliner) error {
		p.ZRem(ctx, keys.Trash, object)
		p.SRem(ctx, keys.Objects, object)
		return nil
	})
	return classify(err)
}

// Strays returns those of some objects that are neither a blob's, nor trash, nor being written.
func (l *Ledger) Strays(ctx context.Context, objects []string) (strays []string, err error) {
	members := make([]any, len(objects))
	for i, object := range objects {
		members[i] = object
	}
	known, err := l.client.SMIsMember(ctx, keys.Objects, members...).Result()
	for i := range known {
		if !known[i] {
			strays = append(strays, objects[i])
		}
	}
	return strays, classify(err)
}
