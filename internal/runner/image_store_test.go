//go:build linux

package runner_test

import (
	"path/filepath"
	"testing"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// copiesOf counts the unpacked copies of a file in all of containerd's snapshots.
func copiesOf(name string) int {
	return len(glob(filepath.Join(daemon.Dir, "root", "*overlayfs", "snapshots", "*", "fs", name)))
}

func TestImageInUseIsNotRemoved(t *testing.T) {
	name := api.NewID()
	src := archiveSource(testenv.DockerTarball(t, probeImage(t, testenv.ImageFile{Path: name, Content: "here"})))
	s := startSandbox(t, mainRunner, loadImage(t, mainRunner, src))
	if err := mainRunner.RemoveImage(t.Context(), runner.ImageID(src.Key)); err == nil {
		t.Fatal("it was removed under a sandbox")
	}
	runIn(t, s, command("probe", "/"+name)).printed(t, "here\n")
	testenv.Must(t, s.Destroy(t.Context()))
	for range 2 {
		testenv.Must(t, mainRunner.RemoveImage(t.Context(), runner.ImageID(src.Key)))
	}
	if n := copiesOf(name); n != 0 {
		t.Fatalf("%d copies are left", n)
	}
}

func TestWhatACrashLeftOfAnImageIsFreed(t *testing.T) {
	cfg := newConfig()
	r := openRunner(t, cfg)
	whole, half := api.NewID(), api.NewID()
	load := func(name string) (id string, img *runner.Image) {
		src := archiveSource(testenv.OCITarball(t, testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: name})))
		return runner.ImageID(src.Key), loadImage(t, r, src)
	}
	wholeID, _ := load(whole)
	halfID, halfImage := load(half)
	client, err := dialContainerd(cfg)
	testenv.Must(t, err)
	defer client.Close()
	testenv.Must(t, client.SnapshotService(cfg.Snapshotter).Remove(t.Context(), halfID))
	manifest := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageManifest, Digest: digest.Digest(halfImage.Digest), Size: 1}
	_, err = client.ImageService().Create(t.Context(), images.Image{Name: "pulled", Target: manifest})
	testenv.Must(t, err)

	stored, err := r.StoredImages(t.Context())
	if err != nil || len(stored) != 1 || stored[0].ID != wholeID {
		t.Fatalf("got %v (%v), want only %s", stored, err, wholeID)
	}
	if _, err := client.ContentStore().Info(t.Context(), manifest.Digest); err == nil || copiesOf(half) != 0 || copiesOf(whole) != 1 {
		t.Fatalf("the manifest's look-up gave %v, and there are %d and %d copies", err, copiesOf(half), copiesOf(whole))
	}
}

func TestEveryLayersFilesKeepTheirOwnersAndModes(t *testing.T) {
	base := probeImage(t, testenv.ImageFile{Path: "/lower", Content: "a", Mode: 0o600, Owner: 1200})
	s := sandboxOf(t, testenv.AddLayer(t, base,
		testenv.ImageFile{Path: "/implied/folder/upper", Content: "b", Mode: 0o600, Owner: 1200},
		testenv.ImageFile{Path: "/bin/other", Mode: 0o600, Owner: 1300}))
	runIn(t, s, command("probe", "/lower", "/implied/folder/upper").as("1200")).printed(t, "a\nb\n")
	runIn(t, s, command("probe", "/bin/other").as("1200")).ended(t, api.StatusFailed, 1).complained(t, "permission denied")
	runIn(t, s, command("probe", "/implied/folder/new").file("/implied/folder/new", 0o644, "c")).printed(t, "c\n")
}
