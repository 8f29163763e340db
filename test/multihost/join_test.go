//go:build linux

package multihost_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func TestThePrintedCommandsJoinAnotherMachineToADevStack(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("/var/tmp", "sandq-join") // images need a real disk
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	network := fleet.NewNetwork(t)
	first, second := network.NewHost(), network.NewHost()
	sandq := fleet.Program(t, "cmd/sandq")
	fleet.Program(t, "cmd/worker")
	fleet.Program(t, "cmd/sandq-guest")
	start := func(name, ready string, cmd *exec.Cmd) (log []byte) {
		path := filepath.Join(dir, name+".log")
		p, err := devstack.StartProcess(t.Context(), cmd, path, func(context.Context) error {
			log, _ = os.ReadFile(path)
			if !strings.Contains(string(log), ready) {
				return os.ErrNotExist
			}
			return nil
		})
		must(t, err)
		t.Cleanup(p.Stop)
		return log
	}

	// Only the second machine serves the template's group.
	actor, err := os.ReadFile(fleet.Program(t, "test/fleet/actor"))
	must(t, err)
	image := testenv.DockerTarball(t, testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: "/actor", Content: string(actor)}))
	config := filepath.Join(dir, "sandq.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "templates:\n  default: {image: {tarball: %q}, group: far}\nworker: {group: far, id: %s}\n", image, filepath.Base(dir)), 0o600))
	said := start("dev", "sandq is ready", first.Command(sandq, "dev", "--dir", dir+"/dev", "--config", config, "--listen", "0.0.0.0:7070"))
	printed := regexp.MustCompile(`(?m)^  (.*SANDQ_.*)$`).FindAllStringSubmatch(string(said), -1)
	if len(printed) != 2 || !strings.Contains(printed[1][1], "http://"+first.IP+":7070") {
		t.Fatalf("it said:\n%s", said)
	}

	containerd := devstack.Containerd{Dir: dir + "/containerd"}
	t.Cleanup(func() { must(t, containerd.RemoveState()) })
	daemon, err := containerd.Start(t.Context())
	must(t, err)
	t.Cleanup(daemon.Stop)
	join := second.Command("sh", "-c", "exec env "+printed[0][1])
	join.Env = append(join.Environ(), "SANDQ_CONFIG="+config, "SANDQ_DIR="+dir+"/worker", "SANDQ_CONTAINERD="+containerd.Socket())
	start("worker", "worker started", join)

	output, err := second.Command("sh", "-c", printed[1][1]+`; "$0" run --json -- /actor - "count 300"`, sandq).Output()
	var job api.Job
	if err != nil || json.Unmarshal(output, &job) != nil || job.Stdout != fleet.Count(300) || job.Worker != filepath.Base(dir) {
		t.Errorf("got %v and %s", err, output)
	}

	for address, want := range map[string]string{second.IP: "an address of this machine", "0.0.0.0:7070": "a free port", first.IP + ":seventy": "HOST or HOST:PORT"} {
		output, err := first.Command(sandq, "dev", "--dir", dir+"/other", "--config", config, "--listen", address, "--", "true").CombinedOutput()
		if err == nil || !strings.Contains(string(output), want) {
			t.Errorf("--listen %s: got %v and %q, want %q", address, err, output, want)
		}
	}
}
