//go:build linux

package runner_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

func guestPID(t *testing.T, cfg machine.Config, s runner.Sandbox) int {
	t.Helper()
	client, err := dialContainerd(cfg)
	testenv.Must(t, err)
	defer client.Close()
	container, err := client.LoadContainer(t.Context(), s.ID())
	testenv.Must(t, err)
	task, err := container.Task(t.Context(), nil)
	testenv.Must(t, err)
	return int(task.Pid())
}

// breakConnection shuts down this process's connection to a guest, once it has one.
func breakConnection(t *testing.T, guest int) {
	t.Helper()
	testenv.Eventually(t, "there is a connection to the guest", func() bool {
		for _, path := range glob("/proc/self/fd/*") {
			fd, _ := strconv.Atoi(filepath.Base(path))
			peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
			if err != nil || int(peer.Pid) != guest {
				continue
			}
			state := []unix.PollFd{{Fd: int32(fd)}}
			if _, err := unix.Poll(state, 0); err == nil && state[0].Revents == 0 { // not one that is broken already
				return unix.Shutdown(fd, unix.SHUT_RDWR) == nil
			}
		}
		return false
	})
}

func TestBrokenConnectionNeitherRerunsTheJobNorBreaksTheSandbox(t *testing.T) {
	s := sharedSandbox(t)
	guest := guestPID(t, mainConfig, s)
	r, release := launchHeld(t, s)
	for range 3 {
		breakConnection(t, guest)
	}
	release()
	res, err := r.wait()
	testenv.Must(t, err)
	res.printed(t, "started\nfinished\n")

	breakConnection(t, guest)
	testenv.Must(t, s.Reset(t.Context()))
	breakConnection(t, guest)
	testenv.Must(t, s.Check(t.Context()))
	breakConnection(t, guest)
	runIn(t, s, command("cat", "x").file("x", 0o644, "next")).printed(t, "next")
}

func TestGuestKilledMidRunIsAnErrorAndRetiresTheSandbox(t *testing.T) {
	s := startSandbox(t, mainRunner, defaultImage)
	r := launch(t.Context(), t, s, shell("echo started; sleep 777"))
	r.await(t, "started\n")
	testenv.Must(t, unix.Kill(guestPID(t, mainConfig, s), unix.SIGKILL))
	if res, err := r.wait(); err == nil {
		t.Fatalf("our failure was reported as the program's: %v", res)
	}
	if s.Reset(t.Context()) == nil || s.Check(t.Context()) == nil || s.Stage(t.Context(), &command("true").Job) == nil {
		t.Fatal("the sandbox is still offered for use")
	}
}

func TestSandboxThatDiesWhileIdleFailsItsCheck(t *testing.T) {
	for name, killGuest := range map[string]bool{"guest": true, "cell's init": false} {
		t.Run(name, func(t *testing.T) {
			s := startSandbox(t, mainRunner, defaultImage)
			testenv.Must(t, s.Check(t.Context()))
			guest := guestPID(t, mainConfig, s)
			for _, member := range members(t, mainConfig, s, "guest") {
				if pid, _ := strconv.Atoi(member); pid > 0 && (pid == guest) == killGuest {
					testenv.Must(t, unix.Kill(pid, unix.SIGKILL))
				}
			}
			testenv.Eventually(t, "the check fails", func() bool { return s.Check(t.Context()) != nil })
			if s.Stage(t.Context(), &command("true").Job) == nil {
				t.Fatal("a job was staged in a dead cell")
			}
		})
	}
}

func TestContainerdRestartIsSurvived(t *testing.T) {
	s := startSandbox(t, mainRunner, defaultImage)
	r, release := launchHeld(t, s)
	daemonProc.Kill()
	release()
	res, runErr := r.wait()
	resetErr := s.Reset(t.Context())
	var err error
	daemonProc, err = daemon.Start(context.Background())
	testenv.Must(t, err)
	testenv.Must(t, runErr)
	testenv.Must(t, resetErr)
	res.printed(t, "started\nfinished\n")

	runIn(t, startSandbox(t, mainRunner, defaultImage), command("echo", "new")).printed(t, "new\n")
	runIn(t, s, command("echo", "old")).printed(t, "old\n")
	testenv.Must(t, s.Destroy(t.Context()))
}

// openRunner opens a runner for one test, which must leave nothing behind.
func openRunner(t *testing.T, cfg machine.Config) *machine.Machine {
	t.Helper()
	r, err := machine.Open(t.Context(), cfg)
	testenv.Must(t, err)
	t.Cleanup(func() {
		testenv.Must(t, r.Close(context.Background()))
		testenv.Must(t, awaitNoTrace(cfg))
	})
	return r
}

func TestOpenReclaimsItsOwnLeftoversAndNobodyElses(t *testing.T) {
	neighbour, release := launchHeld(t, sharedSandbox(t))
	cfg := newConfig()
	// A worker that crashes in the middle of a job.
	crashed := startWorkerProcess(t, cfg, testenv.DockerTarball(t, probeImage(t)))
	crashed.Kill()
	found, err := traces(cfg)
	testenv.Must(t, err)
	if kinds := slices.Sorted(maps.Keys(found)); !slices.Equal(kinds, []string{"cgroup", "container", "folder", "loop device", "mount", "snapshot"}) {
		t.Errorf("the crash left only %v", kinds)
	}

	openRunner(t, cfg)
	testenv.Must(t, awaitNoTrace(cfg))
	release()
	res, err := neighbour.wait()
	testenv.Must(t, err)
	res.printed(t, "started\nfinished\n")
	testenv.Must(t, pooled.Reset(t.Context()))
}

func TestDestroyIsSafeToRepeatAndAtAnyStage(t *testing.T) {
	cfg := newConfig()
	r := openRunner(t, cfg)
	img := loadImage(t, r, archiveSource(testenv.DockerTarball(t, probeImage(t))))
	unstarted, abandoned, started := r.NewSandboxOn("", img, 8), r.NewSandboxOn("", img, 8), startSandbox(t, r, img)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if abandoned.Start(canceled) == nil {
		t.Error("Start ignored its context")
	}
	for _, s := range []runner.Sandbox{unstarted, abandoned, started, abandoned, started} {
		testenv.Must(t, s.Destroy(t.Context()))
	}
	testenv.Must(t, awaitNoTrace(cfg))
}

func TestFullHostDiskIsNotBlamedOnTheProgram(t *testing.T) {
	cfg := newConfig()
	testenv.Must(t, os.Mkdir(cfg.Dir, 0o700))
	testenv.Must(t, unix.Mount("tmpfs", cfg.Dir, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { testenv.Must(t, unix.Unmount(cfg.Dir, unix.MNT_DETACH)) })
	r := openRunner(t, cfg)
	s := startSandbox(t, r, loadImage(t, r, archiveSource(testenv.DockerTarball(t, probeImage(t)))))
	failing := command("probe", "/missing")
	runIn(t, s, failing).ended(t, api.StatusFailed, 1)

	if os.WriteFile(filepath.Join(cfg.Dir, "filler"), make([]byte, 64<<20), 0o600) == nil {
		t.Fatal("the disk did not fill")
	}
	runIn(t, s, command("probe", "cwd")).printed(t, "/work\n")
	if res, err := launch(t.Context(), t, s, failing).wait(); err == nil || !strings.Contains(err.Error(), "disk is full") {
		t.Fatalf("want an error about the disk, got %v and %v", err, res)
	}
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	for remedy, spoil := range map[string]func(*machine.Config){
		"start containerd": func(c *machine.Config) { c.Socket = filepath.Join(t.TempDir(), "none.sock") },
		"make build":       func(c *machine.Config) { c.Guest = filepath.Join(t.TempDir(), "none") },
		"no-such":          func(c *machine.Config) { c.Snapshotter = "no-such" },
	} {
		cfg := newConfig()
		spoil(&cfg)
		r, err := machine.Open(t.Context(), cfg)
		if err == nil {
			testenv.Must(t, r.Close(t.Context()))
		}
		if err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("want an error that says %q, got %v", remedy, err)
		}
	}
}
