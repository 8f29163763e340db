//go:build linux

package testenv

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Image is a small image for a test.
type Image = v1.Image

// ImageConfig is an image's Env, User, WorkingDir and so on.
type ImageConfig = v1.Config

// ImageFile is a file of an image, a symbolic link if Link is set, or a folder
// if Path ends with a slash.
type ImageFile struct {
	Path, Content, Link string
	// Mode is 0755 unless set.
	Mode int64
	// Owner is both the user and the group.
	Owner int
}

var probeProgram = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "sandq-probe")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := Build(dir, []string{"-ldflags=-s -w"}, "internal/testenv/probe"); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, "probe"))
})

// Probe returns a static program to put at path. It prints a line for each
// argument: "cwd", "user", "$NAME" for a variable, or else a file's content.
func Probe(t testing.TB, path string) ImageFile {
	t.Helper()
	program, err := probeProgram()
	Must(t, err)
	return ImageFile{Path: path, Content: string(program)}
}

// NewImage returns an image for this machine that holds only these files.
func NewImage(t testing.TB, config ImageConfig, files ...ImageFile) Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config,
	})
	Must(t, err)
	return AddLayer(t, img, files...)
}

// AddLayer returns the image with one more layer.
func AddLayer(t testing.TB, img Image, files ...ImageFile) Image {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, file := range files {
		header := tar.Header{
			Name: strings.TrimPrefix(file.Path, "/"), Linkname: file.Link, Size: int64(len(file.Content)),
			Mode: cmp.Or(file.Mode, 0o755), Uid: file.Owner, Gid: file.Owner,
		}
		if file.Link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		Must(t, w.WriteHeader(&header))
		_, err := io.WriteString(w, file.Content)
		Must(t, err)
	}
	Must(t, w.Close())
	layer, err := tarball.LayerFromOpener(
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(buf.Bytes())), nil },
		tarball.WithCompressedCaching, tarball.WithCompressionLevel(0))
	Must(t, err)
	img, err = mutate.AppendLayers(img, layer)
	Must(t, err)
	return img
}

// ImageDigest returns the digest of an image's manifest.
func ImageDigest(t testing.TB, img Image) string {
	t.Helper()
	digest, err := img.Digest()
	Must(t, err)
	return digest.String()
}

// DockerTarball writes the images as "docker save" does, and returns the path.
func DockerTarball(t testing.TB, images ...Image) string {
	t.Helper()
	tagged := map[name.Tag]Image{}
	for i, img := range images {
		tag, err := name.NewTag(fmt.Sprintf("test:%d", i))
		Must(t, err)
		tagged[tag] = img
	}
	path := filepath.Join(t.TempDir(), "docker.tar")
	Must(t, tarball.MultiWriteToFile(path, tagged))
	return path
}

// OCITarball writes the images as an archive of an OCI layout, and returns the path.
func OCITarball(t testing.TB, images ...Image) string {
	t.Helper()
	dir := t.TempDir()
	index, err := layout.Write(dir, empty.Index)
	Must(t, err)
	for _, img := range images {
		config, err := img.ConfigFile()
		Must(t, err)
		Must(t, index.AppendImage(img, layout.WithPlatform(*config.Platform())))
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "oci.tar"))
	Must(t, err)
	defer file.Close()
	w := tar.NewWriter(file)
	Must(t, w.AddFS(os.DirFS(dir)))
	Must(t, w.Close())
	return file.Name()
}
