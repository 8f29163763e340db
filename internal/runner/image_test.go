//go:build linux

package runner_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

// probeImage has one program and no shell.
func probeImage(t *testing.T, files ...testenv.ImageFile) testenv.Image {
	t.Helper()
	return testenv.NewImage(t, testenv.ImageConfig{}, append(files, testenv.Probe(t, "/bin/probe"))...)
}

// markedImage differs from every other, so that containerd cannot have it already.
func markedImage(t *testing.T) (img testenv.Image, mark string) {
	t.Helper()
	mark = api.NewID()
	return testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: "/mark", Content: mark}), mark
}

// probeMark reads the mark with a program that the job brings along.
func probeMark(t *testing.T, r *machine.Machine, img *runner.Image) result {
	t.Helper()
	return runIn(t, startSandbox(t, r, img), command("./probe", "/mark").file("probe", 0o755, testenv.Probe(t, "").Content))
}

func loadImage(t *testing.T, r *machine.Machine, src runner.ImageSource) *runner.Image {
	t.Helper()
	img, err := r.LoadImage(t.Context(), src)
	testenv.Must(t, err)
	return img
}

func sandboxOf(t *testing.T, img testenv.Image) runner.Sandbox {
	t.Helper()
	return startSandbox(t, mainRunner, loadImage(t, mainRunner, archiveSource(testenv.DockerTarball(t, img))))
}

func loadFails(t *testing.T, src runner.ImageSource, mention string) {
	t.Helper()
	if _, err := mainRunner.LoadImage(t.Context(), src); err == nil || !strings.Contains(err.Error(), mention) {
		t.Fatalf("want an error that mentions %q, got %v", mention, err)
	}
	client, err := dialContainerd(mainConfig)
	testenv.Must(t, err)
	defer client.Close()
	if left, err := client.LeasesService().List(t.Context(), "id=="+runner.ImageID(src.Key)); err != nil || len(left) > 0 {
		t.Fatalf("the failed image left %v (%v)", left, err)
	}
}

// altered returns the path of a changed copy of a file.
func altered(t *testing.T, path string, change func([]byte) []byte) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	path = filepath.Join(t.TempDir(), "altered")
	testenv.Must(t, os.WriteFile(path, change(data), 0o600))
	return path
}

func gzipped(data []byte) []byte {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = w.Write(data)
	_ = w.Close()
	return buf.Bytes()
}

func TestImagesSettingsAreHonouredUnlessTheJobHasItsOwn(t *testing.T) {
	s := sandboxOf(t, testenv.NewImage(t,
		testenv.ImageConfig{
			Env: []string{"PATH=/opt/tools", "COLOUR=red=ish", "OMP_NUM_THREADS=5"}, WorkingDir: "/srv/app", User: "app",
			Entrypoint: []string{"/never/run"},
		},
		testenv.Probe(t, "/opt/tools/probe"),
		testenv.ImageFile{Path: "/etc/passwd", Content: "app:x:1200:1300::/home/app:/bin/false\n"},
		testenv.ImageFile{Path: "/etc/group", Content: "app:x:1300:\nextra:x:1400:other,app\n"},
		testenv.ImageFile{Path: "/srv/app/private", Content: "secret", Mode: 0o600, Owner: 1200}))
	runIn(t, s, command("probe", "cwd", "user", "$HOME", "$COLOUR", "$OMP_NUM_THREADS", "private")).
		printed(t, "/srv/app\n1200:1300 [1300 1400]\n/home/app\nred=ish\n5\nsecret\n")

	j := command("probe", "cwd", "user", "$HOME", "$COLOUR", "/srv/app/private").as("7:8")
	j.Workdir, j.Env = "/elsewhere", map[string]string{"COLOUR": "", "HOME": "/mine"}
	res := runIn(t, s, j).ended(t, api.StatusFailed, 1)
	res.complained(t, "permission denied")
	if res.stdout != "/elsewhere\n7:8 [8]\n/mine\n\n" {
		t.Fatal(res)
	}
}

func TestImageWithoutAShellRunsArgv(t *testing.T) {
	s := sandboxOf(t, probeImage(t))
	runIn(t, s, command("probe", "cwd", "user", "$HOME", "/etc/hostname")).printed(t, "/work\n0:0 [0]\n/\nsandbox\n\n")
	script := shell("true")
	script.Fallback = "sh"
	runIn(t, s, script).ended(t, api.StatusFailed, 127).complained(t, `"sh"`)
}

func TestLaterLayersReplaceAndDelete(t *testing.T) {
	base := probeImage(t, testenv.ImageFile{Path: "/a", Content: "old"}, testenv.ImageFile{Path: "/b", Content: "old"})
	s := sandboxOf(t, testenv.AddLayer(t, base, testenv.ImageFile{Path: "/a", Content: "new"}, testenv.ImageFile{Path: "/.wh.b"}))
	runIn(t, s, command("probe", "/a")).printed(t, "new\n")
	runIn(t, s, command("probe", "/b")).ended(t, api.StatusFailed, 1).complained(t, "no such file")
}

func TestImagesLinksNeverLeadToTheHost(t *testing.T) {
	host := t.TempDir()
	s := sandboxOf(t, probeImage(t,
		testenv.ImageFile{Path: host + "/"},
		testenv.ImageFile{Path: "/etc", Link: host},
		testenv.ImageFile{Path: "/proc", Link: host},
		testenv.ImageFile{Path: "/.sandq", Link: host},
		testenv.ImageFile{Path: "/out", Link: "../../../../../../.." + host},
		testenv.ImageFile{Path: "/kernel", Link: "/proc/1"}))
	runIn(t, s, command("probe", host+"/x", "/etc/hostname").file("/out/x", 0o644, "inside")).printed(t, "inside\nsandbox\n\n")
	refused(t, s, command("probe").file("/kernel/comm", 0o644, "x"), api.CodeFileNotWritten, "/kernel/comm")
	if written := glob(host + "/*"); len(written) > 0 {
		t.Fatalf("the host got %v", written)
	}
}

func TestTarballsOfEveryFormLoad(t *testing.T) {
	for name, save := range map[string]func(testenv.Image) string{
		"Docker":   func(img testenv.Image) string { return testenv.DockerTarball(t, img) },
		"OCI":      func(img testenv.Image) string { return testenv.OCITarball(t, img) },
		"gzipped":  func(img testenv.Image) string { return altered(t, testenv.OCITarball(t, img), gzipped) },
		"two tags": func(img testenv.Image) string { return testenv.DockerTarball(t, img, img) },
		"several platforms": func(img testenv.Image) string {
			return testenv.OCITarball(t, imageFor(t, "linux", "s390x"), img, imageFor(t, "unknown", "unknown"), imageFor(t, "unknown", "unknown"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			img, mark := markedImage(t)
			probeMark(t, mainRunner, loadImage(t, mainRunner, archiveSource(save(img)))).printed(t, mark+"\n")
		})
	}
}

func imageFor(t *testing.T, system, architecture string) testenv.Image {
	t.Helper()
	img, _ := markedImage(t)
	config, err := img.ConfigFile()
	testenv.Must(t, err)
	config.OS, config.Architecture = system, architecture
	img, err = mutate.ConfigFile(img, config)
	testenv.Must(t, err)
	return img
}

func TestBadTarballIsRefusedWithTheCause(t *testing.T) {
	img, mark := markedImage(t)
	other, _ := markedImage(t)
	docker, oci := testenv.DockerTarball(t, img), testenv.OCITarball(t, img)
	flip := func(data []byte) []byte { return bytes.Replace(data, []byte(mark), []byte(strings.ToUpper(mark)), 1) }
	for name, c := range map[string]struct{ path, mention string }{
		"two Docker images":    {testenv.DockerTarball(t, img, other), "several images"},
		"two OCI images":       {testenv.OCITarball(t, img, other), "several images"},
		"another platform":     {testenv.DockerTarball(t, imageFor(t, "linux", "s390x")), "platform"},
		"not a tarball":        {altered(t, oci, func([]byte) []byte { return []byte("FROM scratch\n") }), "OCI or Docker tarball"},
		"empty":                {altered(t, oci, func([]byte) []byte { return nil }), "OCI or Docker tarball"},
		"cut short":            {altered(t, docker, func(data []byte) []byte { return data[:len(data)/2] }), "OCI or Docker tarball"},
		"damaged Docker layer": {altered(t, docker, flip), "unpack"},
		"damaged OCI layer":    {altered(t, oci, flip), "unpack"},
		"damaged gzip": {altered(t, oci, func(data []byte) []byte {
			data = gzipped(data)
			data[len(data)-5]++
			return data
		}), "gzip"},
	} {
		t.Run(name, func(t *testing.T) {
			src := archiveSource(c.path)
			src.Key = mark // each failure must leave the key usable
			loadFails(t, src, c.mention)
		})
	}
	src := archiveSource(docker)
	src.Key = mark
	probeMark(t, mainRunner, loadImage(t, mainRunner, src)).printed(t, mark+"\n")
}

func registrySource(ref string, login image.Login) runner.ImageSource {
	pinned := image.Pinned{Reference: ref, Login: login}
	return runner.ImageSource{Key: pinned.Key(), Reference: ref, Credentials: pinned.Credentials}
}

func TestPullNeedsTheRightCredentials(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	registry := testenv.StartRegistry(t)
	img, mark := markedImage(t)
	ref := registry.Push(t, "team/app:1", img)
	right := image.Login{Username: registry.Username, Password: registry.Password}

	loadFails(t, registrySource(ref, image.Login{Username: registry.Username, Password: "wrong"}), "401")
	loadFails(t, runner.ImageSource{Key: ref, Reference: ref}, "authoriz")
	loadFails(t, registrySource(registry.Host+"/team/app:2", right), "not found")

	digest := testenv.ImageDigest(t, img)
	for _, ref := range []string{ref, ref + "@" + digest} {
		pulled := loadImage(t, mainRunner, registrySource(ref, right))
		if pulled.Digest != digest {
			t.Fatalf("want digest %s, got %s", digest, pulled.Digest)
		}
		probeMark(t, mainRunner, pulled).printed(t, mark+"\n")
	}
}

func TestLoginIsNotGivenToAHostThatTheRegistryRedirectsTo(t *testing.T) {
	var asked atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		asked.Store(true)
		if _, password, _ := req.BasicAuth(); password != "" || req.FormValue("password") != "" {
			t.Error("the other host got the password")
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="other"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer other.Close()
	registry := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	defer registry.Close()
	ref := registry.Listener.Addr().String() + "/team/app:1"
	loadFails(t, registrySource(ref, image.Login{Username: "u", Password: "secret"}), ref)
	if !asked.Load() {
		t.Fatal("the redirect was not followed")
	}
}

func TestImageOutlastsTheRunnerAndGarbageCollection(t *testing.T) {
	cfg := newConfig()
	img, mark := markedImage(t)
	src := archiveSource(testenv.OCITarball(t, img))
	first, err := machine.Open(t.Context(), cfg)
	testenv.Must(t, err)
	loaded := loadImage(t, first, src)
	if loaded.Digest != testenv.ImageDigest(t, img) {
		t.Errorf("loaded %v", loaded)
	}
	testenv.Must(t, first.Close(t.Context()))
	collectGarbage(t, cfg)

	second := openRunner(t, cfg)
	src.Archive = func(context.Context) (io.ReadCloser, error) { return nil, errors.New("it was fetched again") }
	probeMark(t, second, loadImage(t, second, src)).printed(t, mark+"\n")
}

func collectGarbage(t *testing.T, cfg machine.Config) {
	t.Helper()
	client, err := dialContainerd(cfg)
	testenv.Must(t, err)
	defer client.Close()
	lease, err := client.LeasesService().Create(t.Context(), leases.WithRandomID())
	testenv.Must(t, err)
	testenv.Must(t, client.LeasesService().Delete(t.Context(), lease, leases.SynchronousDelete))
}
