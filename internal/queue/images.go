package queue

import (
	"context"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var imageAdoptScript = loadScript("image_adopt")

// Images records which blob the whole fleet uses for an image.
type Images struct{ client connection }

// Get returns the digest of the blob that the fleet uses for an image key.
func (i *Images) Get(ctx context.Context, key string) (string, error) {
	digest, err := redisOf(i.client).HGet(ctx, keys.Images, key).Result()
	return digest, notFound(classify(err))
}

// Adopt offers a blob of ImageTenant as the image for a key, and returns the
// one that the fleet uses. The first offer wins.
func (i *Images) Adopt(ctx context.Context, key, digest string) (string, error) {
	adopted, err := run(ctx, i.client, imageAdoptScript, script.Args{"image_key": key, "tenant": ImageTenant, "digest": digest}).Text()
	return adopted, notFound(err)
}

// Forget lets a new offer replace an image whose blob is broken.
func (i *Images) Forget(ctx context.Context, key string) error {
	return classify(redisOf(i.client).HDel(ctx, keys.Images, key).Err())
}
