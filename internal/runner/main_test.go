//go:build linux

package runner_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/snapshots"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

// What all tests share: one containerd, and one worker that has the default image.
var (
	testDir      string
	daemon       devstack.Containerd
	daemonProc   *devstack.Process
	mainConfig   machine.Config
	mainRunner   *machine.Machine
	defaultImage *runner.Image
	// pooled serves job after job, as under a worker, so each test also runs
	// after whatever the earlier ones did.
	pooled runner.Sandbox
)

func TestMain(m *testing.M) {
	if orders := os.Getenv(workerVariable); orders != "" {
		fmt.Fprintln(os.Stderr, actAsWorker(orders))
		os.Exit(1)
	}
	code := 1
	var err error
	if os.Getenv(unprivilegedVariable) != "" {
		code = m.Run()
	} else {
		err = withContainerd(func() error { return withRunner(func() { code = m.Run() }) })
	}
	err = errors.Join(err, goleak.Find())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func withContainerd(use func() error) (err error) {
	testDir, err = os.MkdirTemp("/var/tmp", "sandq-runner-test")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(testDir)) }()
	if err := testenv.Build(testDir, nil, "cmd/sandq-guest"); err != nil {
		return err
	}
	daemon = devstack.Containerd{Dir: filepath.Join(testDir, "containerd")}
	daemonProc, err = daemon.Start(context.Background())
	if err != nil {
		return err
	}
	err = use()
	daemonProc.Stop()
	return errors.Join(err, daemon.RemoveState())
}

func withRunner(use func()) (err error) {
	ctx := context.Background()
	tarball, err := testenv.DefaultImage()
	if err != nil {
		return err
	}
	mainConfig = newConfig()
	mainRunner, err = machine.Open(ctx, mainConfig)
	if err != nil {
		return err
	}
	defaultImage, err = mainRunner.LoadImage(ctx, archiveSource(tarball))
	if err == nil {
		use()
	}
	if pooled != nil {
		err = errors.Join(err, pooled.Destroy(ctx))
	}
	// Before Close, whose sweep would hide a Destroy that left something.
	return errors.Join(err, awaitNoTrace(mainConfig), mainRunner.Close(ctx))
}

// newConfig returns the settings of a worker that has never run.
func newConfig() machine.Config {
	id := api.NewID()
	return machine.Config{
		Socket: daemon.Socket(), Snapshotter: runner.DefaultSnapshotter, WorkerID: id,
		Dir: filepath.Join(testDir, id), Guest: filepath.Join(testDir, runner.GuestName),
	}
}

func archiveSource(path string) runner.ImageSource {
	return runner.ImageSource{Key: path, Archive: func(context.Context) (io.ReadCloser, error) { return os.Open(path) }}
}

func dialContainerd(cfg machine.Config) (*containerd.Client, error) {
	return containerd.New(cfg.Socket, containerd.WithDefaultNamespace(machine.Namespace(cfg.WorkerID, cfg.Dir)))
}

// awaitNoTrace waits because the kernel frees a loop device in the background.
func awaitNoTrace(cfg machine.Config) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		found, err := traces(cfg)
		if err != nil || len(found) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("left behind: %v", found)
		}
	}
}

// traces lists by kind all that exists of one worker's sandboxes.
func traces(cfg machine.Config) (map[string][]string, error) {
	ctx, namespace := context.Background(), machine.Namespace(cfg.WorkerID, cfg.Dir)
	found := map[string][]string{}
	add := func(kind, name string) { found[kind] = append(found[kind], name) }
	for _, path := range glob("/sys/fs/cgroup/"+namespace+"*", "/sys/fs/cgroup/*/"+namespace+"*") {
		add("cgroup", path)
	}
	for _, path := range glob(cfg.Dir+"/*/*", "/run/"+namespace+".*") {
		add("folder", path)
	}
	for _, path := range glob("/sys/block/loop*/loop/backing_file") {
		if backing, _ := os.ReadFile(path); strings.Contains(string(backing), cfg.WorkerID) {
			add("loop device", path)
		}
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, namespace) || strings.Contains(line, cfg.Dir+"/") {
			add("mount", line)
		}
	}
	client, err := dialContainerd(cfg)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	containers, err := client.ContainerService().List(ctx)
	for _, c := range containers {
		add("container", c.ID)
	}
	return found, errors.Join(err, client.SnapshotService(cfg.Snapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if info.Kind != snapshots.KindCommitted {
			add("snapshot", info.Name)
		}
		return nil
	}))
}

func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}
