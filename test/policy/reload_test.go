//go:build linux

package policy

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

const reloaded, refused = "reloaded the config", "refused the config"

// awaitLog returns what was logged from before act until the message.
func awaitLog(t *testing.T, message string, act func() error) string {
	t.Helper()
	before := len(log.String())
	testenv.Must(t, act())
	testenv.Eventually(t, message, func() bool { return strings.Contains(log.String()[before:], message) })
	return log.String()[before:]
}

// reload puts the usual file in force with more after it.
func reload(t *testing.T, more string) {
	t.Helper()
	// The comment makes each content a new one.
	awaitLog(t, reloaded, func() error { return project(usual + more + "# " + api.NewID() + "\n") })
}

func changing(settings string) string { return "  changing: {<<: *small, " + settings + "}\n" }

func TestAReloadKeepsTheRevisionAndPoolOfATemplateWhoseEnvironmentIsTheSame(t *testing.T) {
	job := api.JobRequest{Template: "changing", Argv: []string{"true"}}
	reload(t, changing("pool: {min: 1}"))
	prints(t, job, "")
	before := len(log.String())
	for _, more := range []string{changing("pool: {min: 1}") + "  added: *small\n", changing("pool: {min: 1}, capabilities: [shell]")} {
		reload(t, more)
		prints(t, job, "")
	}
	is(t, strings.Contains(log.String()[before:], `"template ready" template=changing`), false)
	is(t, strings.Count(log.String()[before:], "changed_templates=[added]"), 1)

	// Each new sandbox has new cgroups.
	cgroups := func() []string {
		traces, err := testenv.StackTraces(filepath.Join(dir, "stack"))
		testenv.Must(t, err)
		return traces["cgroup"]
	}
	had := cgroups()
	reload(t, changing("pool: {min: 1}, capabilities: [shell, code]"))
	prints(t, job, "")
	for _, cgroup := range cgroups() {
		is(t, slices.Contains(had, cgroup), true)
	}
	awaitLog(t, `"template ready" template=changing`, func() error { return project(usual + changing("pool: {min: 1}, env: {A: b}")) })
}

func TestTenantsReloadToo(t *testing.T) {
	session(t, api.SessionRequest{})
	reload(t, "tenants: {default: {max_sessions: 1, max_running: 3}}\n")
	me, err := c.Me(t.Context())
	testenv.Must(t, err)
	is(t, me.Quotas, api.Quotas{MaxSessions: 1, MaxRunning: 3})
	status, _ := call(t, http.MethodPost, "/v1/sessions", "{}")
	is(t, status, http.StatusTooManyRequests)
	reload(t, "")
	session(t, api.SessionRequest{})
}

func TestSandqDevReloadsOnAHangupAndRunsOn(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config.yaml")
	testenv.Must(t, os.WriteFile(config, []byte("templates:\n  default: {pool: {min: 0}}\n"), 0o600))
	const script = `echo "  added: {pool: {min: 0}}" >>"$1"; kill -HUP $PPID; until "$0" templates added >/dev/null 2>&1; do sleep 0.1; done; echo reloaded`
	sandq := filepath.Join(dir, "sandq")
	cmd := exec.CommandContext(t.Context(), sandq, "dev", "--dir", filepath.Join(dir, "dev"), "--config", config, "--", "sh", "-c", script, sandq, config)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	testenv.Must(t, err)
	is(t, string(out), "reloaded\n")
}

func TestABrokenFileIsRefusedAndTheLastOneStays(t *testing.T) {
	reload(t, changing("allow_commands: [echo]"))
	logged := awaitLog(t, refused, func() error { return project(usual + changing("allow_comands: [id]")) })
	is(t, strings.Contains(logged, fmt.Sprintf("line %d: templates.changing.allow_comands is not a setting", strings.Count(usual, "\n")+1)), true)
	awaitLog(t, refused, func() error { return project(usual + changing("allow_commands: ~")) })
	awaitLog(t, refused, func() error { return syscall.Kill(os.Getpid(), syscall.SIGHUP) })
	is(t, jobVerdict(t, api.JobRequest{Template: "changing", Argv: []string{"id"}}), "command_denied allow_commands")
	prints(t, api.JobRequest{Template: "changing", Argv: []string{"echo"}}, "\n")

	// The old, working image is no fall-back either.
	reload(t, changing("image: {tarball: config.yaml}"))
	is(t, jobVerdict(t, api.JobRequest{Template: "changing", Argv: []string{"echo"}}), "image_unavailable")
	reload(t, "")
	is(t, jobVerdict(t, api.JobRequest{Template: "changing", Argv: []string{"echo"}}), "unknown_template")
}

func TestATighterPolicyBindsLiveSessionsAndSparesAcceptedJobs(t *testing.T) {
	ctx := t.Context()
	reload(t, changing("env: {V: one}"))
	id := session(t, api.SessionRequest{Template: "changing"})
	sh(t, id, "echo TOP >.env; echo mine >notes", "")
	snapshot, err := c.SnapshotSession(ctx, id)
	testenv.Must(t, err)
	running, err := c.Submit(ctx, api.JobRequest{Session: id, Shell: new("until [ -e go ]; do sleep 0.05; done")})
	testenv.Must(t, err)
	queued, err := c.Submit(ctx, api.JobRequest{Session: id, Shell: new("echo $V | cat")})
	testenv.Must(t, err)

	reload(t, changing("env: {V: two}, capabilities: [shell, files], paths: {deny: [.env]}"))
	is(t, verdict(c.Files(id).ReadFile(ctx, ".env", api.FileRange{})), "path_denied paths.deny")
	is(t, verdict(c.DialPort(ctx, id, 80)), "capability_denied ports")
	is(t, jobVerdict(t, api.JobRequest{Session: id, Code: new("")}), "capability_denied code")
	prints(t, api.JobRequest{Template: "changing", Shell: new("echo $V")}, "two\n")
	job := prints(t, api.JobRequest{Snapshot: snapshot.ID, Shell: new("echo $V"), Outputs: []string{".env"}}, "one\n")
	is(t, verdict(nil, job.Outputs[".env"].Error), "path_denied paths.deny")

	// Their files may hold programs from the time when any could be put there.
	reload(t, changing("allow_commands: [echo]"))
	echo := []string{"echo"}
	is(t, jobVerdict(t, api.JobRequest{Session: id, Argv: echo}), "policy_changed")
	is(t, jobVerdict(t, api.JobRequest{Snapshot: snapshot.ID, Argv: echo}), "policy_changed")
	is(t, verdict(c.AcquireSession(ctx, api.SessionRequest{Snapshot: snapshot.ID})), "policy_changed")
	is(t, verdict(c.ForkSession(ctx, id, api.ForkRequest{})), "policy_changed")
	is(t, verdict(c.Feed(ctx, running.ID, strings.NewReader("id\n"), false)), "policy_changed")
	is(t, verdict(c.Files(id).ReadFile(ctx, "notes", api.FileRange{})), "ok")
	is(t, verdict(c.Files(id).Append(ctx, "go", nil)), "ok")
	job, err = c.Wait(ctx, queued.ID)
	testenv.Must(t, err)
	is(t, job.Stdout, "one\n")

	reload(t, "")
	is(t, verdict(c.Files(id).ReadFile(ctx, "notes", api.FileRange{})), "unknown_template")
}

func TestANarrowerNetworkEndsTheUseOfOlderSessions(t *testing.T) {
	archive, err := testenv.DefaultImage() // from packages, a network would need an image with certificates
	testenv.Must(t, err)
	network := func(hosts string) string {
		return changing(fmt.Sprintf("image: {tarball: %q}, network: {allow: [%s]}", archive, hosts))
	}
	reload(t, network("a.example"))
	id := session(t, api.SessionRequest{Template: "changing"})
	reload(t, network("a.example, b.example"))
	sh(t, id, "true", "")
	reload(t, network("b.example"))
	is(t, jobVerdict(t, api.JobRequest{Session: id, Argv: []string{"true"}}), "policy_changed")
}

func TestWhatASessionWasMadeWithIsHeldAgainstTheNewPolicy(t *testing.T) {
	ctx, job := t.Context(), api.JobRequest{Argv: []string{"true"}}
	reload(t, changing("env: {}"))
	id := session(t, api.SessionRequest{Template: "changing", Env: map[string]string{"COLOR": "red"}})
	snapshot, err := c.SnapshotSession(ctx, id)
	testenv.Must(t, err)
	terminal, err := c.Submit(ctx, api.JobRequest{Session: id, Argv: []string{"cat"}, Background: true, Terminal: &api.Terminal{Rows: 9, Cols: 9}})
	testenv.Must(t, err)
	is(t, verdict(c.Feed(ctx, terminal.ID, strings.NewReader("a"), false)), "ok")

	reload(t, changing("capabilities: [shell], max_limits: {memory_mb: 128}"))
	is(t, verdict(c.Feed(ctx, terminal.ID, strings.NewReader("a"), false)), "capability_denied terminal")
	is(t, verdict(c.ForkSession(ctx, id, api.ForkRequest{})), "limit_exceeded")
	job.Snapshot = snapshot.ID
	is(t, jobVerdict(t, job), "limit_exceeded")
	job.Limits.MemoryMB = 128
	prints(t, job, "")

	reload(t, changing("allow_env: [LANG]"))
	is(t, jobVerdict(t, api.JobRequest{Session: id, Argv: job.Argv}), "policy_changed")
}

func TestARetryOfABatchIsHeldAgainstTheNewPolicy(t *testing.T) {
	ctx, first := t.Context(), changing("group: nobody, allow_commands: [echo, id]")
	reload(t, first)
	batch, err := c.CreateBatch(ctx, api.BatchRequest{})
	testenv.Must(t, err)
	job := api.JobRequest{Template: "changing", Argv: []string{"id"}, Priority: api.PriorityHigh, StartWithinS: 0.001}
	testenv.Must(t, c.AppendBatch(ctx, batch.ID, func(yield func(api.BatchRow, error) bool) { yield(api.BatchRow{Line: 1, Job: job}, nil) }))
	is(t, verdict(c.CloseBatch(ctx, batch.ID)), "ok")
	is(t, verdict(c.WaitBatch(ctx, batch.ID)), "ok")
	for _, step := range [][2]string{
		{changing("group: nobody, allow_commands: [echo]"), "policy_changed"},
		{changing("group: nobody, allow_commands: [echo, id], max_limits: {cpus: 1}"), "policy_changed"},
		{"", "policy_changed"},
		{first + "tenants: {default: {high_priority: false}}\n", "priority_not_allowed high_priority"},
		{first, "ok"},
	} {
		reload(t, step[0])
		is(t, verdict(c.RetryBatch(ctx, batch.ID, 1)), step[1])
	}
}
