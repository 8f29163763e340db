//go:build linux

package deployments_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/test/fleet"
)

func TestEachDeploymentGivesAWorkerTimeToSaveItsSessions(t *testing.T) {
	for _, d := range []struct {
		files               []string
		grace, unit, onStop string
	}{
		{[]string{"deployments/systemd/*worker*", "deployments/systemd/sandq.yaml"}, `TimeoutStopSec=`, "s", ""},
		{[]string{"deployments/docker/compose.yaml"}, `stop_grace_period: `, "", "end"},
		{[]string{"deployments/kubernetes/worker.yaml"}, `terminationGracePeriodSeconds: `, "s", "end"},
	} {
		text := ""
		for _, file := range read(t, d.files...) {
			text += file
		}
		setting := func(name string) string {
			if found := find(`(?i)`+name+`(\w+)`, text); found != nil {
				return found[0][1]
			}
			return ""
		}
		grace, err := time.ParseDuration(setting(d.grace) + d.unit)
		must(t, err)
		timeout, err := time.ParseDuration(setting(`drain.timeout[:=] ?`))
		must(t, err)
		if grace < timeout+time.Minute {
			t.Errorf("%s: the worker is killed after %s, and its drain timeout is %s", d.files[0], grace, timeout)
		}
		if got := setting(`sessions.on.stop[:=] ?`); got != d.onStop {
			t.Errorf("%s: --sessions-on-stop is %q, want %q", d.files[0], got, d.onStop)
		}
	}
}

func TestOnlyTheRemovalOfThePackageRemovesWhatItsWorkerHasLeft(t *testing.T) {
	// This folder stands for /etc/sandq, and has the worker's own.
	etc := t.TempDir()
	dir := filepath.Join(etc, "the worker's")
	script := strings.NewReplacer("/etc/sandq", etc, "/run/systemd/system", etc+"/absent").Replace(read(t, "deployments/debian/prerm")["deployments/debian/prerm"])
	must(t, os.Symlink(fleet.Program(t, "cmd/worker"), etc+"/sandq-worker"))
	must(t, os.WriteFile(etc+"/worker.env", []byte("# A comment\nSANDQ_REDIS_URL=redis://:a&b$(c@host\nSANDQ_DIR=\""+dir+"\""), 0o600))
	configure := func(backend string) {
		settings := "worker: {backend: " + backend + ", guest: " + fleet.Program(t, "cmd/sandq-guest") + "}"
		must(t, os.WriteFile(etc+"/sandq.yaml", []byte(settings), 0o600))
	}
	prerm := func(action string) string {
		cmd := exec.Command("sh", "-c", script, "prerm", action)
		cmd.Env = []string{"PATH=" + etc + ":/usr/bin:/bin"}
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", action, err, output)
		}
		return string(output)
	}
	wasOpened := func() bool {
		_, err := os.Stat(dir + "/process")
		return err == nil
	}

	configure("process")
	if got := prerm("remove"); got != "" {
		t.Errorf("on a machine that has had no worker, a removal says %q", got)
	}
	must(t, os.Mkdir(dir, 0o700))
	if got := prerm("upgrade"); got != "" || wasOpened() {
		t.Errorf("an upgrade has run the worker, or says %q", got)
	}
	if got := prerm("remove"); got != "" || !wasOpened() {
		t.Errorf("a removal has not run the worker with its settings, or says %q", got)
	}
	configure("unknown")
	if got := prerm("remove"); !strings.Contains(got, "sandboxes may be left") {
		t.Errorf("a removal that fails says %q", got)
	}
}
