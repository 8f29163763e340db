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

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

// openWorker opens a runner whose image has only the probe.
func openWorker(t *testing.T, cfg machine.Config, runtime string) *backend {
	t.Helper()
	b := &backend{runtime: runtime, cfg: cfg}
	b.open(t)
	source := archiveSource(testenv.DockerTarball(t, probeImage(t)))
	source.Key = "probe"
	b.image = loadImage(t, b.runner, source)
	return b
}

// startContainerd starts another containerd for one test, and returns its socket.
func startContainerd(t *testing.T, dir string) (*devstack.Process, string) {
	t.Helper()
	own := devstack.Containerd{Dir: dir}
	process, err := own.Start(t.Context())
	testenv.Must(t, err)
	t.Cleanup(func() {
		process.Stop()
		testenv.Must(t, own.RemoveState())
	})
	return process, own.Socket()
}

// asReleased gives a worker's folder the state in which the first release leaves it: a guest, and no record of a name.
func asReleased(t *testing.T, cfg machine.Config) machine.Config {
	t.Helper()
	testenv.Must(t, errors.Join(os.MkdirAll(cfg.Dir, 0o700), os.RemoveAll(filepath.Join(cfg.Dir, "place")),
		os.WriteFile(filepath.Join(cfg.Dir, runner.GuestName)+".old", nil, 0o755),
		os.Rename(filepath.Join(cfg.Dir, runner.GuestName)+".old", filepath.Join(cfg.Dir, runner.GuestName))))
	return cfg
}

func TestWorkersOfTwoFleetsMayHaveOneID(t *testing.T) {
	_, otherSocket := startContainerd(t, filepath.Join(testDir, api.NewID()))
	for _, upgraded := range []bool{false, true} {
		for name, socket := range map[string]string{"one containerd": daemon.Socket(), "two": otherSocket} {
			t.Run(fmt.Sprintf("%s, upgraded %v", name, upgraded), func(t *testing.T) {
				first := newConfig()
				second := first
				second.Dir, second.Socket = first.Dir+"-other", socket
				if upgraded {
					asReleased(t, first)
					asReleased(t, second)
				}
				b := openWorker(t, first, "")
				defer b.discard(t)
				session := b.session(t)
				b.fresh(t)

				other := &backend{cfg: second}
				other.open(t)
				if images, err := other.runner.StoredImages(t.Context()); err != nil || len(images) > 0 {
					t.Errorf("the other worker could evict %v (%v)", images, err)
				}
				testenv.Must(t, other.runner.Close(t.Context()))
				b.run(t, command("probe", "cwd")).printed(t, "/work\n")
				within(t, session, command("probe", "cwd")).printed(t, "/work\n")
			})
		}
	}
}

func TestUpgradedWorkerTakesOverWhatIsUnderItsOldName(t *testing.T) {
	cfg := asReleased(t, newConfig())
	cfg.WorkerID = "worker-of-the-first-release"
	const oldName = "sandq-99efbae4ffad0a16"
	before := openWorker(t, cfg, "")
	stray := before.start(t)
	defer func() { _ = stray.Destroy(context.Background()) }()
	session := before.session(t)
	within(t, session, command("probe", "kept").file("kept", 0o644, "yes")).printed(t, "yes\n")
	session.Detach()
	cgroupsOfStray := func() []string {
		return glob("/sys/fs/cgroup/"+oldName+"."+stray.ID(), "/sys/fs/cgroup/*/"+oldName+"."+stray.ID())
	}
	if len(cgroupsOfStray()) == 0 {
		t.Fatal("the worker does not use its old name")
	}

	asReleased(t, cfg)
	for range 2 { // the upgrade, and a restart after it
		after := &backend{cfg: cfg}
		after.open(t)
		sessions := after.runner.Sessions()
		if left := cgroupsOfStray(); len(sessions) != 1 || len(left) > 0 {
			t.Fatalf("took over %d sessions, and left %v", len(sessions), left)
		}
		within(t, sessions[0], command("probe", "kept")).printed(t, "yes\n")
		sessions[0].Detach()
		loadImage(t, after.runner, runner.ImageSource{Key: "probe", Archive: func(context.Context) (io.ReadCloser, error) {
			return nil, errors.New("the image is not cached")
		}})
	}
}

func TestWorkersFolderMayBeMountedNoexec(t *testing.T) {
	dir := filepath.Join(testDir, api.NewID())
	testenv.Must(t, errors.Join(os.Mkdir(dir, 0o700), unix.Mount(dir, dir, "", unix.MS_BIND, "")))
	t.Cleanup(func() { testenv.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	testenv.Must(t, unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NODEV, ""))
	_, socket := startContainerd(t, filepath.Join(dir, "containerd"))
	for name, runtime := range map[string]string{"runc": "", "gvisor": api.RuntimeGVisor, "shim": runcShim} {
		t.Run(name, func(t *testing.T) {
			cfg := newConfig()
			cfg.Dir, cfg.Socket = filepath.Join(dir, cfg.WorkerID), socket
			b := openWorker(t, cfg, runtime)
			defer b.discard(t)
			b.run(t, command("probe", "cwd")).printed(t, "/work\n")
			b.run(t, command("./own", "cwd").file("own", 0o755, testenv.Probe(t, "").Content)).printed(t, "/work\n")
			b.discard(t)
			testenv.Must(t, errors.Join(b.runner.Close(t.Context()), awaitNoTrace(cfg)))
		})
	}
	t.Run("process", func(t *testing.T) {
		b := &backend{runtime: api.RuntimeProcess, cfg: newConfig()}
		b.cfg.Process, b.cfg.Dir = true, filepath.Join(dir, "process")
		b.open(t)
		defer b.discard(t)
		b.run(t, command("echo", "hi")).printed(t, "hi\n")
	})
}

func TestLimitsDoNotDependOnThoseOfContainerd(t *testing.T) {
	process, socket := startContainerd(t, filepath.Join(testDir, api.NewID()))
	for resource, soft := range map[int]uint64{
		unix.RLIMIT_FSIZE: 1 << 40, unix.RLIMIT_CPU: 1 << 20, unix.RLIMIT_MEMLOCK: 1 << 16, unix.RLIMIT_MSGQUEUE: 0, unix.RLIMIT_SIGPENDING: 999, unix.RLIMIT_NPROC: 9999,
	} {
		var limit unix.Rlimit
		testenv.Must(t, unix.Prlimit(process.PID(), resource, nil, &limit))
		testenv.Must(t, unix.Prlimit(process.PID(), resource, &unix.Rlimit{Cur: min(soft, limit.Max), Max: limit.Max}, nil))
	}
	limitsUnder := func(socket string) result {
		cfg := newConfig()
		cfg.Socket = socket
		b := openWorker(t, cfg, "")
		defer b.discard(t)
		return b.run(t, command("probe", "/proc/self/limits"))
	}
	limitsUnder(socket).printed(t, limitsUnder(daemon.Socket()).stdout)

	// Without CAP_SYS_RESOURCE, containerd cannot give a sandbox more than this.
	testenv.Must(t, unix.Prlimit(process.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 2000, Max: 2000}, nil))
	limitsUnder(socket).ended(t, api.StatusSucceeded, 0)
}

// quotaOwner returns the host's user to whom the kernel charges a sandbox's use of per-user quotas.
func quotaOwner(t *testing.T, b *backend) uint32 {
	t.Helper()
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", b.processes(t, b.fresh(t).ID())[0]))
	testenv.Must(t, err)
	defer namespace.Close()
	owner, err := unix.IoctlGetUint32(int(namespace.Fd()), unix.NS_GET_OWNER_UID)
	testenv.Must(t, err)
	return owner
}

func TestOneSandboxCannotUseUpAnothersKernelQuotas(t *testing.T) {
	const takers = `
import ctypes, itertools, os, signal, sys
libc = ctypes.CDLL(None)
names = itertools.count()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
takers = {
    "inotify": libc.inotify_init,
    "queue": lambda: libc.mq_open(b"/%d" % next(names), os.O_CREAT | os.O_RDWR, 0o600, None),
    "signal": lambda: libc.sigqueue(os.getpid(), signal.SIGRTMIN, None),
}
`
	for name, runtime := range map[string]string{"runc": "", "shim": runcShim} {
		t.Run(name, func(t *testing.T) {
			greedy := &backend{runtime: runtime, cfg: mainConfig, runner: mainRunner, image: defaultImage}
			modest := &backend{runtime: runtime, cfg: mainConfig, runner: mainRunner, image: defaultImage}
			defer greedy.discard(t)
			defer modest.discard(t)
			// This comes first, so that the test never uses up a quota of the host's own root.
			if a, b := quotaOwner(t, greedy), quotaOwner(t, modest); a == b || a == 0 || b == 0 {
				t.Fatalf("the sandboxes are charged to the users %d and %d", a, b)
			}
			hoard := python(takers + "for take in takers.values():\n    while take() >= 0: pass\nprint('full', flush=True)\nsignal.pause()")
			ctx, cancel := context.WithCancel(t.Context())
			hoarding := launch(ctx, t, greedy.fresh(t), hoard)
			defer func() {
				cancel()
				hoarding.result(t).ended(t, api.StatusCanceled, 137)
			}()
			hoarding.await(t, "full\n")
			modest.run(t, python(takers+"print([name for name, take in takers.items() if take() < 0])")).printed(t, "[]\n")
		})
	}
}

func TestLargeIDsWork(t *testing.T) {
	img := loadImage(t, mainRunner, archiveSource(testenv.DockerTarball(t, probeImage(t,
		testenv.ImageFile{Path: "/secret", Content: "mine", Mode: 0o600, Owner: 1_500_000_000}))))
	onEveryRuntime(t, func(t *testing.T, b *backend) {
		const script = `set -e; touch f; tar --owner=1500000000 -cf a f; tar xf a; find f -printf '%U\n'
for id in 16777215 16777216 2147483647 4294967294; do chown $id:$id f; find f -printf '%U:%G\n'; done`
		b.run(t, shell(script)).printed(t, "1500000000\n16777215:16777215\n16777216:16777216\n2147483647:2147483647\n4294967294:4294967294\n")
		b.run(t, shell("id -u; id -g; find in -printf '%U\\n'").as("2147483647:1500000000").file("in", 0o600, "")).printed(t, "2147483647\n1500000000\n2147483647\n")
		b.discard(t)
		b.image = img
		b.run(t, command("probe", "/secret").as("1500000000")).printed(t, "mine\n")
		b.run(t, command("probe", "/secret").as("65534")).ended(t, api.StatusFailed, 1).complained(t, "permission denied")
	})
}

func TestHardLinksOfTheImageStayOneFile(t *testing.T) {
	onEveryRuntime(t, func(t *testing.T, b *backend) {
		// Debian's perl-base, which every built-in image has, installs two names for one file.
		res := b.run(t, shell("find /usr/bin/perl /usr/bin/perl5.*[0-9] -printf '%n %i\\n'"))
		if lines := strings.Split(res.stdout, "\n"); len(lines) != 3 || lines[0] != lines[1] || !strings.HasPrefix(lines[0], "2 ") {
			t.Fatal(res)
		}
	})
}
