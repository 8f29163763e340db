//go:build linux

package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"

	"github.com/sandq/sandq/internal/hostfs"
)

// recipeVersion changes when the images that are already built must not be used any more.
const recipeVersion = 1

// dropDistutilsShim removes the file with which setuptools runs code at every start of
// Python. It stays where Python has no distutils of its own, since it then provides that.
const dropDistutilsShim = `for own in "$1"/usr/lib/python3.*/distutils/core.py; do
	[ ! -e "$own" ] || rm -f "$1/usr/lib/python3/dist-packages/distutils-precedence.pth"
done`

// openUserSites gives pip a place to install for the users who have no home to write
// in: a number without an account, whose home is /, and nobody. Root never reads these.
const openUserSites = `[ ! -e "$1/usr/bin/pip" ] || install -d -m 1777 "$1/.local" "$1/nonexistent/.local"`

// DefaultCacheDir returns where built images are kept: SANDQ_CACHE_DIR, or a
// folder in the user's cache.
func DefaultCacheDir() string {
	if dir := os.Getenv("SANDQ_CACHE_DIR"); dir != "" {
		return dir
	}
	if dir, err := os.UserCacheDir(); err == nil {
		return filepath.Join(dir, "sandq")
	}
	return "/var/cache/sandq"
}

// PackagesKey names the image of a list of packages, whatever their order.
func PackagesKey(packages []string) string {
	sum := sha256.Sum256(fmt.Append(nil, recipeVersion, runtime.GOARCH, slices.Sorted(slices.Values(packages))))
	return fmt.Sprintf("packages-%x", sum[:12])
}

// CanBuild says what this machine lacks to build an image from packages, if anything.
func CanBuild() error {
	if _, err := exec.LookPath("apt-get"); err != nil || hostSuite() == "" {
		return errors.New("only Debian and Ubuntu machines can build an image from packages")
	}
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New("mmdebstrap is not installed: install the package mmdebstrap")
	}
	return nil
}

// Obtainable says whether Build has the image of these packages already, or can make it.
func Obtainable(packages []string, cacheDir string) bool {
	_, err := os.Stat(archivePath(packages, cacheDir))
	return err == nil || CanBuild() == nil
}

func archivePath(packages []string, cacheDir string) string {
	return filepath.Join(cacheDir, "images", PackagesKey(packages)+".tar")
}

// Build returns the path of an image tarball that has a minimal system and the
// packages, from this machine's own release and mirrors. It is built only if
// cacheDir does not have it.
func Build(ctx context.Context, packages []string, cacheDir string, log *slog.Logger) (string, error) {
	archive := archivePath(packages, cacheDir)
	if _, err := os.Stat(archive); err == nil {
		return archive, nil
	}
	if err := errors.Join(CanBuild(), os.MkdirAll(filepath.Dir(archive), 0o755)); err != nil {
		return "", err
	}
	lock, err := awaitLock(ctx, archive+".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(archive); err == nil {
		return archive, nil
	}

	log.Info("building an image from packages; this happens once and takes a minute or more", "packages", strings.Join(packages, " "))
	work := archive + ".work"
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o755)); err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	root := filepath.Join(work, "root.tar")
	if err := bootstrap(ctx, packages, root); err != nil {
		return "", err
	}
	return archive, hostfs.Replace(archive, 0o644, func(w io.Writer) error { return wrap(root, w) })
}

func awaitLock(ctx context.Context, path string) (*os.File, error) {
	for {
		lock, err := hostfs.TryLock(path)
		if !errors.Is(err, hostfs.ErrLocked) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// bootstrap runs the packages' own scripts, so the root has users, alternatives
// and compiled Python modules like any installed system.
func bootstrap(ctx context.Context, packages []string, root string) error {
	suite := hostSuite()
	args := []string{"--variant=essential", "--include=" + strings.Join(packages, ",")}
	for _, unwanted := range []string{"doc", "info", "locale", "man"} {
		args = append(args, "--dpkgopt=path-exclude=/usr/share/"+unwanted+"/*")
	}
	// Nothing outlives a crash of the build or of a sandbox, so dpkg need not sync each file.
	args = append(args, "--dpkgopt=force-unsafe-io")
	// With this marker, pip refuses to install outside a virtual environment.
	args = append(args, "--dpkgopt=path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED")
	args = append(args, "--customize-hook="+dropDistutilsShim, "--customize-hook="+openUserSites)
	// Some packages install links to manual pages, and need the folder for that.
	args = append(args, "--dpkgopt=path-include=/usr/share/man/man[1-9]", suite, root)
	cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, hostSources(ctx, suite)...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		// Its mounts then vanish with it, however it ends.
		cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	cmd.WaitDelay = 20 * time.Second
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	var reasons []string
	for line := range strings.Lines(string(output)) {
		if strings.HasPrefix(line, "E: ") && len(reasons) < 3 {
			reasons = append(reasons, strings.TrimSpace(line[3:]))
		}
	}
	return fmt.Errorf("mmdebstrap: %w: %s", err, strings.Join(reasons, "; "))
}

func hostSuite() string {
	release, _ := os.ReadFile("/etc/os-release")
	suite := ""
	for line := range strings.Lines(string(release)) {
		// A derivative of Ubuntu gives its base's name last.
		if key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key == "UBUNTU_CODENAME" || key == "VERSION_CODENAME" && suite == "" {
			suite = strings.Trim(value, `"`)
		}
	}
	return suite
}

// hostSources returns the host's apt sources for its own release, without those
// of third parties. Origins are known only once apt has fetched its lists.
func hostSources(ctx context.Context, suite string) []string {
	for _, options := range [][]string{nil, {"--no-release-info"}} {
		args := append([]string{"indextargets", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT) $(ORIGIN)"}, options...)
		listed, _ := exec.CommandContext(ctx, "apt-get", append(args, "Identifier: Packages")...).Output()
		if sources := ownSources(string(listed), suite); len(sources) > 0 {
			return sources
		}
	}
	return nil
}

func ownSources(listed, suite string) (sources []string) {
	for line := range strings.Lines(listed) {
		f := strings.Fields(line)
		if len(f) == 4 &&
			slices.Contains([]string{suite, suite + "-updates", suite + "-security"}, f[1]) &&
			slices.Contains([]string{"main", "universe"}, f[2]) &&
			slices.Contains([]string{"Debian", "Ubuntu", "$(ORIGIN)"}, f[3]) {
			if source := "deb " + strings.Join(f[:3], " "); !slices.Contains(sources, source) {
				sources = append(sources, source)
			}
		}
	}
	return sources
}

// wrap writes a Docker tarball whose one layer is the root.
func wrap(root string, w io.Writer) error {
	// The library would compress a plain file twice: for its digest, and again as it writes it.
	if err := compress(root, root+".gz"); err != nil {
		return err
	}
	layer, err := tarball.LayerFromFile(root + ".gz")
	if err != nil {
		return err
	}
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH,
		RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"LANG=C.UTF-8"}},
	})
	if err != nil {
		return err
	}
	if img, err = mutate.AppendLayers(img, layer); err != nil {
		return err
	}
	return tarball.Write(nil, img, w)
}

func compress(from, to string) error {
	plain, err := os.Open(from)
	if err != nil {
		return err
	}
	defer plain.Close()
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	compressor, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // fails only for a bad level
	_, err = io.Copy(compressor, plain)
	return errors.Join(err, compressor.Close(), file.Close())
}
