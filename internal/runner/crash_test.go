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
}

// startWorkerProcess returns once the worker runs a job that never ends.
func startWorkerProcess(t *testing.T, cfg machine.Config, tarball string) *devstack.Process {
	t.Helper()
	orders, err := json.Marshal(workerOrders{cfg, tarball})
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
	if err := s.Stage(ctx, &command("probe", "cwd", "/dev/ptmx").Job); err != nil { // nothing ever writes to a new terminal
		return err
	}
	_, err = s.Run(ctx, runner.Streams{Stdout: os.Stdout, Stderr: io.Discard})
	return errors.Join(errors.New("the job ended"), err)
}
