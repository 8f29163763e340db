//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func TestRunPassesOnInputOutputAndTheExitCode(t *testing.T) {
	s, file, data := shared(t), filepath.Join(t.TempDir(), "big"), noise(1<<20)
	testenv.Must(t, os.WriteFile(file, data, 0o600))
	for _, c := range []struct {
		args []string
		want outcome // its stderr is a part
	}{
		{[]string{"--shell", `printf 'a\377'; echo oops >&2; exit 7`}, outcome{7, "a\xff", "oops\n"}},
		{[]string{"--file", file, "--stdin", file, "--shell", "sha256sum; sha256sum < big"}, outcome{0, sha256sum(data) + sha256sum(data), ""}},
		{[]string{"--timeout", "100ms", "--", "sleep", "777"}, outcome{124, "", "sandq: "}},
		{[]string{"--template", "nope", "--", "true"}, outcome{125, "", "unknown_template"}},
		{[]string{"--cwd", "nowhere", "--", "true"}, outcome{125, "", "nowhere"}},
	} {
		got := s.sandq(t, append([]string{"run"}, c.args...)...)
		if got.code != c.want.code || got.stdout != c.want.stdout || !strings.Contains(got.stderr, c.want.stderr) {
			t.Errorf("%q: got %+v, want %+v", c.args, got, c.want)
		}
	}
	var job api.Job
	got := s.sandq(t, "run", "--json", "--", "echo", "hi")
	testenv.Must(t, json.Unmarshal([]byte(got.stdout), &job))
	expect(t, &job, api.StatusSucceeded, "hi\n")
}

func TestJobCommandsFollowAJobFromStartToCancel(t *testing.T) {
	s := shared(t)
	id := strings.TrimSpace(s.sandq(t, "run", "--detach", "--shell", "echo started; sleep 777").stdout)
	s.subscribe(t, id).next(t)
	for _, c := range []struct{ args, want string }{
		{"get " + id, "running"}, {"list --status running", id}, {"cancel " + id, "canceled"},
		{"logs " + id, "started\n"}, {"logs --follow " + id, "started\n"}, {"get --json " + id, `"status":"canceled"`},
	} {
		if got := s.sandq(t, strings.Fields("job "+c.args)...); got.code != 0 || !strings.Contains(got.stdout, c.want) {
			t.Errorf("job %s: got %+v, want %q", c.args, got, c.want)
		}
	}
	if got := s.sandq(t, "job", "get", "missing"); got.code != 125 || !strings.Contains(got.stderr, "job_not_found") {
		t.Errorf("got %+v", got)
	}
}

func TestDoctorChecksTheMachineAndRunsAJob(t *testing.T) {
	s := shared(t)
	for _, c := range []struct {
		variable string
		code     int
		line     string
	}{
		{"SANDQ_URL=" + s.url, 0, `ok +a job +succeeded`},
		{"SANDQ_URL=", 0, `note +dispatcher .*sandq dev`},
		{"SANDQ_TOKEN=wrong", 1, `FAIL +dispatcher .*token`},
		{"PATH=" + t.TempDir(), 1, `FAIL +containerd .*make setup`},
	} {
		cmd := s.command(t, "cmd/sandq", "doctor")
		cmd.Env = append(cmd.Env, c.variable)
		if got := finish(t, cmd); got.code != c.code || !regexp.MustCompile("(?m)^"+c.line).MatchString(got.stdout) {
			t.Errorf("with %s: got %+v, want %d and %s", c.variable, got, c.code, c.line)
		}
	}
}
