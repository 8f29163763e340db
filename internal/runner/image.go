package runner

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// ImageIDPrefix starts every result of ImageID.
const ImageIDPrefix = "image-"

// ImageID returns the name under which the image with an ImageSource's key is stored.
func ImageID(key string) string {
	sum := sha256.Sum256([]byte(key))
	return ImageIDPrefix + hex.EncodeToString(sum[:8])
}

// ImageSource says where an image comes from: Archive if it is set, and otherwise Reference.
type ImageSource struct {
	// Key names the image in the cache. Equal keys mean equal content.
	Key       string
	Reference string
	// Credentials returns what the reference's registry wants, or two empty strings.
	Credentials func() (user, secret string, err error)
	// Archive opens an OCI or Docker tarball, which may be compressed.
	Archive func(context.Context) (io.ReadCloser, error)
	// Layer, unless nil, opens what Files.Layer wrote, to lay on top of the image.
	Layer func(context.Context) (io.ReadCloser, error)
}

// Image is an unpacked image, from which sandboxes can be made at once.
type Image struct {
	Digest    string
	Footprint Footprint
	// Snapshot is the name of the containerd snapshot that has its files.
	Snapshot string
	Config   ocispec.ImageConfig
}

// Footprint is the size in bytes of each blob and snapshot that an image keeps on disk. Images that
// share a part have the same key for it.
type Footprint map[string]int64

// StoredImage is an image that is on the machine's disk.
type StoredImage struct {
	ID        string
	Footprint Footprint
}
