package queue

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	blobUseScript     = loadScript("blob_use")
	blobCommitScript  = loadScript("blob_commit")
	blobLinkScript    = loadScript("blob_link")
	blobAbandonScript = loadScript("blob_abandon")
	blobDeleteScript  = loadScript("blob_delete")
)

// BlobKind says how long a blob stays once nothing pins it.
type BlobKind string

// The kinds, from the one that lasts longest.
const (
	// BlobUpload stays for the retention after its last use.
	BlobUpload BlobKind = "upload"
	// BlobOutput is a job's output file. It also goes when that job is deleted.
	BlobOutput BlobKind = "output"
	// BlobTemporary is made by sandq from a job's inputs or a session's files. It goes within seconds.
	BlobTemporary BlobKind = "temporary"
)

// BlobPurpose is why a blob is stored. Its zero value is for a blob that is only read.
type BlobPurpose struct {
	Kind BlobKind
	// Hold is that of the job whose output file the blob is. The job pins it from then on.
	Hold Hold
}

func (p BlobPurpose) addTo(args script.Args) script.Args {
	args["kind"], args["job_ref"], args["token"] = string(p.Kind), p.Hold.Ref.String(), p.Hold.Token
	return args
}

// Blob says where the content of a digest is.
type Blob struct {
	Object string
	Size   int64
}

func blobName(tenant, digest string) string { return tenant + ":" + digest }

// Blobs records which object holds the content of each blob.
type Blobs struct{ client connection }

// Use returns a tenant's blob, and renews its retention.
func (b *Blobs) Use(ctx context.Context, tenant, digest string, purpose BlobPurpose) (Blob, error) {
	reply, err := run(ctx, b.client, blobUseScript, purpose.addTo(script.Args{"name": blobName(tenant, digest)})).Slice()
	return Blob{Object: text(reply, 0), Size: integer(text(reply, 1))}, notFound(err)
}

// Get is Use, but writes nothing. It suits a blob that something pins.
func (b *Blobs) Get(ctx context.Context, tenant, digest string) (Blob, error) {
	reply, err := redisOf(b.client).HMGet(ctx, keys.Blob(blobName(tenant, digest)), "object", "size").Result()
	if err == nil && text(reply, 0) == "" {
		return Blob{}, ErrNotFound
	}
	return Blob{Object: text(reply, 0), Size: integer(text(reply, 1))}, classify(err)
}

// MaxParts bounds the parts of one blob.
const MaxParts = scriptStep

// Link makes a blob keep other blobs for as long as it exists. The error is a *MissingBlobError if any is gone.
func (b *Blobs) Link(ctx context.Context, tenant, digest string, parts []string) error {
	reply, err := run(ctx, b.client, blobLinkScript, script.Args{"name": blobName(tenant, digest), "parts": strings.Join(parts, " ")}).Slice()
	return cmp.Or(err, refusal(reply))
}

// Abandon frees the room of temporary blobs at once, unless something pins them.
func (b *Blobs) Abandon(ctx context.Context, tenant string, digests []string) error {
	for some := range slices.Chunk(digests, scriptStep) {
		names := make([]any, len(some))
		for i, digest := range some {
			names[i] = blobName(tenant, digest)
		}
		if err := run(ctx, b.client, blobAbandonScript, script.Args{"name_list": names}).Err(); err != nil {
			return err
		}
	}
	return nil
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

// Commit records a written object as a tenant's blob. If the blob has another object
// already, that one stays unless it is the broken one.
func (b *Blobs) Commit(ctx context.Context, tenant, digest string, blob Blob, broken string, purpose BlobPurpose) error {
	return run(ctx, b.client, blobCommitScript, purpose.addTo(script.Args{
		"name":          blobName(tenant, digest),
		"object":        blob.Object,
		"size":          blob.Size,
		"broken_object": broken,
	})).Err()
}

// Delete forgets a blob, and returns its size. The error is ErrInUse if anything pins it.
func (b *Blobs) Delete(ctx context.Context, tenant, digest string) (size int64, _ error) {
	return b.deleteIfUsedBefore(ctx, blobName(tenant, digest), math.MaxInt64)
}

func (b *Blobs) deleteIfUsedBefore(ctx context.Context, name string, micros int64) (size int64, _ error) {
	reply, err := run(ctx, b.client, blobDeleteScript, script.Args{"name": name, "used_before": micros}).Slice()
	return integer(text(reply, 1)), cmp.Or(err, refusal(reply))
}
