//go:build linux

package runner_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

// workerVariable makes the test program act as a worker, which a test can kill.
const workerVariable = "SANDQ_TEST_WORKER"

type workerOrders struct {
	Config  machine.Config
	Tarball string
	// OwnPIDs says that the worker has a PID namespace of its own. It then runs a job of two steps, and exits.
	OwnPIDs bool
}

// startWorkerProcess returns once the worker runs a job that never ends.
func startWorkerProcess(t *testing.T, cfg machine.Config, tarball string) *devstack.Process {
	t.Helper()
	orders, err := json.Marshal(workerOrders{Config: cfg, Tarball: tarball})
	testenv.Must(t, err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), workerVariable+"="+string(orders))
	log := filepath.Join(t.TempDir(), "log")
	process, err := devstack.StartProcess(t.Context(), cmd, log, func(context.Context) error {
		if !strings.Contains(hostfs.Tail(log), "/work") {
			return errors.New("the job has not printed")
		}
		return nil
	})
	testenv.Must(t, err)
	return process
}

func actAsWorker(encoded string) error {
	ctx := context.Background()
	var orders workerOrders
	if err := json.Unmarshal([]byte(encoded), &orders); err != nil {
		return err
	}
	if orders.OwnPIDs {
		if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			return err
		}
	}
	r, err := machine.Open(ctx, orders.Config)
	if err != nil {
		return err
	}
	img, err := r.LoadImage(ctx, archiveSource(orders.Tarball))
	if err != nil {
		return err
	}
	s := r.NewSandboxOn("", img, testDiskMB)
	if err := s.Start(ctx); err != nil {
		return err
	}
	if orders.OwnPIDs {
		return errors.Join(runTwoSteps(ctx, s), s.Destroy(ctx), r.Close(ctx))
	}
	if err := s.Stage(ctx, &command("probe", "cwd", "/dev/ptmx").Job); err != nil { // nothing ever writes to a new terminal
		return err
	}
	_, err = s.Run(ctx, runner.Streams{Stdout: os.Stdout, Stderr: io.Discard})
	return errors.Join(errors.New("the job ended"), err)
}

// runTwoSteps has a later step print a file that the first step had.
func runTwoSteps(ctx context.Context, s runner.Sandbox) error {
	if err := s.Stage(ctx, &command("probe", "cwd").file("kept", 0o644, "from the first step").Job); err != nil {
		return err
	}
	if _, err := s.Run(ctx, runner.Streams{Stdout: io.Discard}); err != nil {
		return err
	}
	if err := s.Restage(ctx, &command("probe", "kept").Job); err != nil {
		return err
	}
	_, err := s.Run(ctx, runner.Streams{Stdout: os.Stdout})
	return err
}

func TestWorkerInAnotherPIDNamespaceRunsLaterSteps(t *testing.T) {
	cfg := newConfig()
	orders, err := json.Marshal(workerOrders{Config: cfg, Tarball: testenv.DockerTarball(t, probeImage(t)), OwnPIDs: true})
	testenv.Must(t, err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), workerVariable+"="+string(orders))
	cmd.SysProcAttr = &unix.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	output, _ := cmd.CombinedOutput() // a worker always exits with 1
	openRunner(t, cfg)                // which removes whatever a failure has left
	if !strings.HasPrefix(string(output), "from the first step\n") {
		t.Fatalf("the worker printed %q", output)
	}
}
