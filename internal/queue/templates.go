package queue

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/template"
)

const (
	// ImageTenant owns the blobs that hold images, and the jobs that do setups. No
	// caller can have this name.
	ImageTenant = "@images"
	// LayerOutput is the output of such a job that holds all its changes to files.
	LayerOutput = "layer"
)

type storedRevision struct {
	V        int               `json:"v"`
	Revision template.Revision `json:"revision"`
}

// Templates stores the revisions of templates, and knows the current one of each.
type Templates struct{ client connection }

// Publish stores a revision and makes it the one that workers keep warm.
func (t *Templates) Publish(ctx context.Context, revision template.Revision) error {
	_, err := redisOf(t.client).TxPipelined(ctx, func(p redis.Pipeliner) error {
		storeRevision(ctx, p, revision)
		p.HSet(ctx, keys.Templates, revision.Template.Name, revision.ID)
		return nil
	})
	return classify(err)
}

// StoreRevision stores a revision that only the jobs which name it use. It writes
// nothing if the revision and its shared image are known.
func (t *Templates) StoreRevision(ctx context.Context, revision template.Revision) error {
	known, err := redisOf(t.client).HExists(ctx, keys.Images, "revision "+revision.ID).Result()
	if err == nil && !known {
		_, err = redisOf(t.client).TxPipelined(ctx, func(p redis.Pipeliner) error {
			storeRevision(ctx, p, revision)
			return nil
		})
	}
	return classify(err)
}

func storeRevision(ctx context.Context, p redis.Pipeliner, revision template.Revision) {
	p.HSet(ctx, keys.Revisions, revision.ID, codec.MustMarshal(storedRevision{FormatVersion, revision}))
	if archive := revision.Image.Archive; archive != "" {
		p.HSet(ctx, keys.Images, "revision "+revision.ID, archive)
	}
	if layer := revision.Image.Layer; layer != "" {
		p.HSet(ctx, keys.Images, "layer "+revision.ID, layer)
	}
}

// KeepOnly stops workers from keeping any other template warm. Its
// revisions stay, for the jobs that are pinned to them.
func (t *Templates) KeepOnly(ctx context.Context, names []string) error {
	known, err := redisOf(t.client).HKeys(ctx, keys.Templates).Result()
	gone := slices.DeleteFunc(known, func(name string) bool { return slices.Contains(names, name) })
	if len(gone) > 0 {
		err = redisOf(t.client).HDel(ctx, keys.Templates, gone...).Err()
	}
	return classify(err)
}

// Revision returns a revision by its id.
func (t *Templates) Revision(ctx context.Context, id string) (*template.Revision, error) {
	data, err := redisOf(t.client).HGet(ctx, keys.Revisions, id).Bytes()
	if err != nil {
		return nil, fmt.Errorf("read template revision %s: %w", id, notFound(classify(err)))
	}
	var stored storedRevision
	if err := codec.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	return &stored.Revision, codec.CheckVersion("template revision "+id, stored.V, FormatVersion)
}
