package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/api"
)

// Bounds on what is remembered of an archive.
const (
	maxArchiveFiles  = 10_000
	maxDocumentBytes = 4 << 20
	maxHeldBytes     = 64 << 20
	maxManifests     = 256
)

// archive has an entry for each file of an image's tarball, with the content of those that are JSON.
type archive struct {
	files map[string][]byte
	// large has the files that are too large to be read as JSON.
	large     map[string]bool
	held      int
	manifests int
}

// Inspect reads the output of "docker save" or an OCI archive, plain or
// compressed, and returns the platforms of its one image. Its error says why no
// worker could load it, and is an *api.Error if the archive is above a limit.
func Inspect(r io.Reader) (platforms []string, err error) {
	a := &archive{files: map[string][]byte{}, large: map[string]bool{}}
	if err := a.read(r); err != nil {
		if over, ok := errors.AsType[*api.Error](err); ok {
			return nil, over
		}
		return nil, fmt.Errorf("it is not a whole tar file: %w", err)
	}
	var configs []string
	if _, isOCI := a.files[ocispec.ImageLayoutFile]; isOCI {
		configs, err = a.ociConfigs(ocispec.ImageIndexFile)
	} else if _, isDocker := a.files["manifest.json"]; isDocker {
		configs, err = a.dockerConfigs()
	} else {
		err = errors.New(`it has neither manifest.json nor oci-layout; "docker export" writes such a file, and "docker save" the right one`)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(configs))) {
		var config ocispec.Platform
		if err := a.decode(name, &config); err != nil {
			return nil, err
		}
		switch platform := strings.TrimSuffix(config.OS+"/"+config.Architecture+"/"+config.Variant, "/"); {
		case config.OS == "unknown": // an attestation
		case slices.Contains(platforms, platform):
			return nil, errors.New("it holds several images; save only one")
		case config.OS == "linux":
			platforms = append(platforms, platform)
		}
	}
	if platforms == nil {
		return nil, errors.New("it holds no image for Linux")
	}
	slices.Sort(platforms)
	return platforms, nil
}

func exceeded(limit int, what string) error {
	return api.NewError(api.CodeLimitExceeded, "the archive has more than the limit of %d %s", limit, what).Limit(float64(limit)).
		Suggest(`Send the output of "docker save" for one image, and not that of "docker export".`)
}

func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(r)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(buffered)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

func (a *archive) read(r io.Reader) error {
	plain, err := decompress(r)
	if err != nil {
		return err
	}
	defer plain.Close()
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, plain) // a compressed stream has its check at the end
			return err
		}
		if err == nil && header.Typeflag != tar.TypeDir {
			err = a.add(path.Clean(header.Name), header.Size, files)
		}
		if err != nil {
			return err
		}
	}
}

func (a *archive) add(name string, size int64, content io.Reader) error {
	var document bytes.Buffer
	sum := sha256.New()
	a.large[name] = size > maxDocumentBytes
	content = io.TeeReader(content, sum)
	if !a.large[name] {
		content = io.TeeReader(content, &document)
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if want, isBlob := strings.CutPrefix(name, "blobs/sha256/"); isBlob && size > 0 && want != fmt.Sprintf("%x", sum.Sum(nil)) {
		return fmt.Errorf("%.100q is damaged", name)
	}
	a.files[name] = nil
	if json.Valid(document.Bytes()) {
		a.files[name] = document.Bytes()
	}
	a.held += len(name) + len(a.files[name])
	if a.held > maxHeldBytes {
		return exceeded(maxHeldBytes, "bytes of JSON and names")
	}
	if len(a.files) > maxArchiveFiles {
		return exceeded(maxArchiveFiles, "files")
	}
	return nil
}

func (a *archive) need(names ...string) error {
	for _, name := range names {
		if _, found := a.files[path.Clean(name)]; !found {
			return fmt.Errorf("it lacks the file %.100q", name)
		}
	}
	return nil
}

func (a *archive) decode(name string, v any) error {
	if err := a.need(name); err != nil {
		return err
	}
	if a.large[path.Clean(name)] {
		return exceeded(maxDocumentBytes, fmt.Sprintf("bytes in the document %.100q", name))
	}
	if err := json.Unmarshal(a.files[path.Clean(name)], v); err != nil {
		return fmt.Errorf("its file %.100q is not the JSON that belongs there", name)
	}
	return nil
}

func (a *archive) dockerConfigs() (configs []string, err error) {
	var images []struct {
		Config string
		Layers []string
	}
	if err := a.decode("manifest.json", &images); err != nil {
		return nil, err
	}
	for _, img := range images {
		if err := a.need(img.Layers...); err != nil {
			return nil, err
		}
		configs = append(configs, img.Config)
	}
	return configs, nil
}

func blobPath(d ocispec.Descriptor) string {
	return "blobs/" + strings.Replace(string(d.Digest), ":", "/", 1)
}

// ociConfigs follows an index or a manifest. Docker saves an index whole, but only
// those of its platforms that it has.
func (a *archive) ociConfigs(name string) (configs []string, err error) {
	var node struct {
		Manifests, Layers []ocispec.Descriptor
		Config            *ocispec.Descriptor
	}
	if err := a.decode(name, &node); err != nil {
		return nil, err
	}
	if node.Config != nil {
		for _, layer := range node.Layers {
			if err := a.need(blobPath(layer)); err != nil {
				return nil, err
			}
		}
		return []string{blobPath(*node.Config)}, nil
	}
	for _, child := range node.Manifests {
		if name != ocispec.ImageIndexFile && a.need(blobPath(child)) != nil {
			continue
		}
		a.manifests++
		if a.manifests > maxManifests {
			return nil, exceeded(maxManifests, "manifests")
		}
		more, err := a.ociConfigs(blobPath(child))
		if err != nil {
			return nil, err
		}
		configs = append(configs, more...)
	}
	return configs, nil
}
