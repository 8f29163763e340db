//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

func init() {
	shareTemplates(`
templates:
  gvisor: {runtime: gvisor, pool: {min: 0}}
  absent-runtime: {runtime: io.containerd.absent.v1, pool: {min: 0}}
  misplaced-process: {runtime: process, group: default, pool: {min: 0}}
`)
}

func TestGVisorRunsJobsAndSessionsAndSaysWhatItLacks(t *testing.T) {
	s := shared(t)
	job := s.run(t, api.JobRequest{
		Template: "gvisor", Shell: new("uname -r >kernel; cat in - | tee out"), Stdin: "fed\n",
		Files: map[string]api.File{"in": {Text: new("given\n")}}, Outputs: []string{"out", "kernel"},
	})
	expect(t, job, api.StatusSucceeded, "given\nfed\n")
	host, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	if files := artifacts(t, s, job); files["out"] != "0644 "+job.Stdout || files["kernel"] == "0644 "+string(host) || job.Runtime != "gvisor" || job.Isolation != api.IsolationSandbox {
		t.Errorf("got %+v with %q", job, files)
	}

	c := converse(t, `{"template": "gvisor"}`)
	c.prints(python("x = 41"), "")
	c.prints(python("print(x + 1)"), "42\n")
	c.prints(shell("echo kept > file; rm /etc/issue"), "")
	c.becomes("POST /hibernate", "", api.SessionHibernated)
	c.prints(shell("cat file; test ! -e /etc/issue"), "kept\n")
	for _, call := range []string{"snapshot", "fork"} {
		s.call(t, "POST /v1/sessions/"+c.id+"/"+call, "{}").refusal(t, api.CodeUnsupportedByRuntime)
	}
	for name, want := range map[string]bool{"default": true, "gvisor": false} {
		if described := decode[api.Template](t, s.call(t, "GET /v1/templates/"+name, "")); slices.Contains(described.Capabilities, api.CapabilitySnapshots) != want {
			t.Errorf("got %+v", described)
		}
	}
}

func TestWorkerThatLacksTheRuntimeRunsNothing(t *testing.T) {
	s := shared(t)
	var ids []string
	for _, name := range []string{"absent-runtime", "misplaced-process"} {
		ids = append(ids, s.submit(t, api.JobRequest{Template: name, Argv: []string{"true"}}))
	}
	s.call(t, "POST /v1/sessions", `{"template": "absent-runtime"}`).refusal(t, api.CodeRuntimeUnavailable)
	s.call(t, "POST /v1/jobs", `{"template": "misplaced-process", "argv": ["id"], "user": "root"}`).refusal(t, api.CodeUnsupportedByRuntime)
	for _, id := range ids {
		if job := s.wait(t, id); job.Status != api.StatusError || job.Attempts != 0 || job.Error.Code != api.CodeRuntimeUnavailable {
			t.Errorf("got %+v", job)
		}
	}
}

func TestDevWithTheProcessBackEndNeedsNoRootAndSaysSo(t *testing.T) {
	const nobody = 65534
	home, err := os.MkdirTemp("/var/tmp", "sandq-nobody")
	testenv.Must(t, err)
	defer os.RemoveAll(home)
	for _, from := range []string{program(t, "cmd/sandq"), filepath.Join(testDir, runner.GuestName)} {
		content, err := os.ReadFile(from)
		testenv.Must(t, errors.Join(err, os.WriteFile(filepath.Join(home, filepath.Base(from)), content, 0o755)))
	}
	testenv.Must(t, os.Chown(home, nobody, nobody))
	dev := func(config, script string) outcome {
		args := []string{"dev", "--backend", "process"}
		if config != "" {
			testenv.Must(t, os.WriteFile(home+"/config.yaml", []byte(config), 0o644))
			args = append(args, "--config", "config.yaml")
		}
		cmd := command(t, "cmd/sandq", append(args, "--", "sh", "-c", script)...)
		cmd.Path, cmd.Dir, cmd.Env = home+"/sandq", home, []string{"HOME=" + home, "PATH=" + home + ":/usr/bin:/bin"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return finish(t, cmd)
	}

	got := dev("", `echo 'int main() { return 7; }' | sandq run --template polyglot --language c --code -
[ $? = 7 ] && sandq run -s "$(sandq session create -k mine)" -- sh -c 'echo kept > ~/file; ln -s ~/file link' &&
sandq run --json -- sh -c 'id -u; echo ${SANDQ_TOKEN-unset}'`)
	var job api.Job
	if err := json.Unmarshal([]byte(got.stdout), &job); err != nil || !strings.Contains(got.stderr, "NO ISOLATION") {
		t.Fatalf("got %+v", got)
	}
	expect(t, &job, api.StatusSucceeded, "65534\nunset\n")
	if job.Isolation != api.IsolationNone || job.Runtime != api.RuntimeProcess || job.ImageDigest != "" {
		t.Errorf("got %+v", job)
	}

	// The link has the whole path of the session's folder, which must be the same after the restart.
	if got = dev("", `sandq run -s "$(sandq session create -k mine)" -- cat link`); got.stdout != "kept\n" {
		t.Errorf("got %+v", got)
	}

	// A template that expects isolation is refused at the start, or by the worker if it is sent there.
	got = dev("templates: {default: {limits: {timeout_s: 9}}}", "true")
	if got.code == 0 || !strings.Contains(got.stderr, "runtime: process") {
		t.Errorf("got %+v", got)
	}
	got = dev("templates: {default: {runtime: process}, isolated: {group: process, image: {tarball: config.yaml}, pool: {min: 0}}}",
		"sandq run --template isolated -- touch "+home+"/ran")
	if _, err := os.Stat(home + "/ran"); err == nil || got.code != 125 || !strings.Contains(got.stderr, "has no isolation") {
		t.Errorf("got %+v", got)
	}
}
