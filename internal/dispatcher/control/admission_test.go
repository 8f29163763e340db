package control

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/queue"
)

var echo = []string{"echo"}

func TestAJobIsHeldAgainstItsTemplateAndItsTenant(t *testing.T) {
	f := newFixture(t, `
templates:
  broken: {}
  guarded: {allow_commands: [echo], capabilities: [shell]}
  ours: {tenants: [team]}
  theirs: {tenants: [rival]}
  small: {limits: {memory_mb: 64}, max_limits: {memory_mb: 128}}
tenants:
  team: {high_priority: false}
`)
	tooMuch := api.Limits{MemoryMB: 129}
	for _, c := range []struct {
		job   api.JobRequest
		want  api.Code
		field string
	}{
		{api.JobRequest{Argv: echo}, "ok", ""},
		{api.JobRequest{Argv: echo, Template: "absent"}, api.CodeUnknownTemplate, "template"},
		{api.JobRequest{Argv: echo, Template: "ours"}, "ok", ""},
		{api.JobRequest{Argv: echo, Template: "theirs"}, api.CodeUnknownTemplate, "template"},
		{api.JobRequest{Argv: echo, Template: "broken"}, api.CodeImageUnavailable, "template"},
		{api.JobRequest{Argv: echo, Template: "guarded"}, "ok", ""},
		{api.JobRequest{Argv: []string{"id"}, Template: "guarded"}, api.CodeCommandDenied, "argv"},
		{api.JobRequest{Code: new(""), Language: "cobol"}, api.CodeUnknownLanguage, "language"},
		{api.JobRequest{Argv: echo, Template: "small", Limits: api.Limits{MemoryMB: 128}}, "ok", ""},
		{api.JobRequest{Argv: echo, Template: "small", Limits: tooMuch}, api.CodeLimitExceeded, "limits.memory_mb"},
		{api.JobRequest{Code: new(""), Template: "small", BuildLimits: tooMuch}, api.CodeLimitExceeded, "build_limits.memory_mb"},
		{api.JobRequest{Argv: echo, Template: "small", Cases: []api.Case{{}, {Limits: tooMuch}}}, api.CodeLimitExceeded, "cases[1].limits.memory_mb"},
		{api.JobRequest{Argv: echo, Template: "small", Image: "example.com/other"}, api.CodeImageNotAllowed, "image"},
		{api.JobRequest{Argv: echo, Priority: api.PriorityHigh}, api.CodePriorityNotAllowed, "priority"},
		{api.JobRequest{Argv: echo, Session: "absent"}, api.CodeSessionNotFound, "session"},
		{api.JobRequest{Argv: echo, Snapshot: "absent"}, api.CodeSnapshotNotFound, "snapshot"},
	} {
		_, err := f.admit(c.job)
		if verdict(err) != c.want || err != nil && f.access.Refuse(t.Context(), nil, SubmitJob, err).Details.Field != c.field {
			t.Errorf("got %#v, want %s at %q", err, c.want, c.field)
		}
	}
}

func TestLargeInputsBecomeBlobsOnlyIfTheJobIsAdmitted(t *testing.T) {
	f := newFixture(t, "tenants: {team: {max_stored_mb: 1}}")
	large := api.JobRequest{Argv: echo, Stdin: strings.Repeat("x", maxLedgerBytes+1)}
	refused := func(job api.JobRequest, want api.Code) {
		t.Helper()
		if _, err := f.admit(job); verdict(err) != want || len(f.stores.blobs) > 0 {
			t.Errorf("got %v and %d blobs, want %s and none", err, len(f.stores.blobs), want)
		}
	}
	stores := func(bytes, limit int64) {
		f.admission.capacity.SetRedis(0, 0, nil, queue.Levels{Limit: limit, Used: bytes, Stored: map[string]int64{"team": bytes}})
	}
	stores(1<<20+1, 1<<30)
	refused(large, api.CodeQuotaExceeded)
	refused(api.JobRequest{Argv: echo}, api.CodeQuotaExceeded)
	stores(81_000, 100_000)
	refused(large, api.CodeStorageFull)

	stores(0, 1<<30)
	job, err := f.admit(large)
	f.must(err)
	if digest := api.Digest([]byte(large.Stdin)); !slices.Equal(job.Blobs, []string{digest}) || f.stores.blobs[digest] == nil || len(job.Spec) > 1<<10 {
		t.Errorf("the job has the blobs %v, and a spec of %d bytes", job.Blobs, len(job.Spec))
	}
}

func TestSolutionsOfOneProblemStoreItsCasesOnce(t *testing.T) {
	f := newFixture(t, "templates: {}")
	cases := make([]api.Case, 100)
	for i := range cases {
		cases[i] = api.Case{Stdin: strings.Repeat(fmt.Sprint(i), 2500), Expected: new("yes"), Env: map[string]string{"A": "1", "B": "2", "C": "3"}}
	}
	for i := range 20 {
		job, err := f.admit(api.JobRequest{Code: new(fmt.Sprint("print(", i, ")")), Cases: cases})
		if f.must(err); len(f.stores.blobs) != 1 || len(job.Blobs) != 1 || len(job.Spec) > 1<<10 {
			t.Fatalf("after solution %d there are %d blobs, and its spec has %d bytes", i, len(f.stores.blobs), len(job.Spec))
		}
	}
}

func TestAJobTakesWhatItLeavesOutFromItsOrigin(t *testing.T) {
	f := newFixture(t, "templates: {other: {}}")
	from := f.origin("other", queue.SessionSpec{Env: map[string]string{"A": "1", "B": "1"}, User: "nobody", Limits: queue.Limits{MemoryMB: 99, TimeoutS: 5}})
	planned, refusal := f.admission.policy("team").plan(api.JobRequest{Argv: echo, Session: "s", Background: true, Env: map[string]string{"B": "2"}}, from)
	if refusal != nil {
		t.Fatal(refusal)
	}
	got := planned.request
	if !maps.Equal(got.Env, map[string]string{"A": "1", "B": "2"}) || got.User != "nobody" || got.Limits != (api.Limits{MemoryMB: 99}) || from.spec.Env["B"] != "1" {
		t.Errorf("got %+v", got)
	}
	if _, refusal := f.admission.policy("team").plan(api.JobRequest{Argv: echo, Template: api.DefaultTemplate}, from); refusal == nil {
		t.Error("a job left the template of its origin")
	}
}

func TestASnapshotIsHeldAgainstTheTemplateAsItIsNow(t *testing.T) {
	for settings, want := range map[string]api.Code{
		"{limits: {memory_mb: 256}, env: {NEW: one}}":             "ok",
		"{allow_commands: [echo]}":                                api.CodePolicyChanged,
		"{tenants: [rival]}":                                      api.CodeUnknownTemplate,
		"{allow_env: [LANG]}":                                     api.CodePolicyChanged,
		"{limits: {memory_mb: 64}, max_limits: {memory_mb: 128}}": api.CodeLimitExceeded,
	} {
		f := newFixture(t, "templates: {changing: {limits: {memory_mb: 256}}}")
		from := f.origin("changing", queue.SessionSpec{Env: map[string]string{"COLOR": "red"}})
		f.reload("templates: {changing: " + settings + "}")
		job, err := f.admit(api.JobRequest{Argv: echo, Snapshot: "saved"})
		if verdict(err) != want || err == nil && job.Revision != from.spec.Revision {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestASessionKeepsItsLimitsAboveALaterCeilingButGetsNoMore(t *testing.T) {
	f := newFixture(t, "templates: {changing: {}}")
	from := f.origin("changing", queue.SessionSpec{Limits: queue.Limits{MemoryMB: 256}})
	f.reload("templates: {changing: {limits: {memory_mb: 64}, max_limits: {memory_mb: 128}}}")
	if _, refusal := f.admission.policy("team").plan(api.JobRequest{Argv: echo, Session: "s"}, from); refusal != nil {
		t.Error(refusal)
	}
	if _, refusal := f.admission.policy("team").plan(api.JobRequest{Argv: echo, Session: "s", Limits: api.Limits{MemoryMB: 200}}, from); refusal == nil {
		t.Error("a job's own limit passed the ceiling")
	}
}

func TestAWorkerIsToldThePolicyThatOnlyItCanApply(t *testing.T) {
	f := newFixture(t, "templates: {changing: {}}")
	session, policy := f.origin("changing", queue.SessionSpec{}), f.admission.policy("team")
	if rules, err := policy.forStdin(t.Context(), session); err != nil || rules.NoTerminal {
		t.Errorf("with all capabilities, stdin got %+v, %v", rules, err)
	}
	f.reload("templates: {changing: {capabilities: [shell, files], paths: {deny: [.env]}}}")
	if rules, err := policy.forStdin(t.Context(), session); err != nil || !rules.NoTerminal {
		t.Errorf("stdin got %+v, %v", rules, err)
	}
	if rules, err := policy.forFiles(session); err != nil || rules.Paths == nil {
		t.Errorf("a file call got %+v, %v", rules, err)
	}
	if _, err := policy.forProcesses(t.Context(), session, api.CapabilityPorts); verdict(err) != api.CodeCapabilityDenied {
		t.Errorf("a port got %v", err)
	}
	f.reload("templates: {changing: {capabilities: [shell]}}")
	if _, err := policy.forFiles(session); verdict(err) != api.CodeCapabilityDenied {
		t.Errorf("a file call without the capability got %v", err)
	}
}

func TestEachRowGetsItsOwnVerdictAndAnAcceptedOneStaysAccepted(t *testing.T) {
	f := newFixture(t, "templates: {default: {allow_commands: [echo]}}")
	checker, defaults := &rowChecker{admission: f.admission, blobs: f.stores}, new(api.BatchDefaults)
	id := api.JobRequest{Argv: []string{"id"}}
	accepted := map[int64]string{1: fingerprint.Job(new(defaults.Apply(id)))}
	cases := []struct {
		row      Row
		want     api.Code
		repeated bool
	}{
		{Row{Line: 1, Job: id}, "ok", true},
		{Row{Line: 1, Job: api.JobRequest{Argv: echo}}, api.CodeIDConflict, false},
		{Row{Line: 2, Job: id}, api.CodeCommandDenied, false},
		{Row{Line: 2, Job: api.JobRequest{Argv: echo}}, "ok", false},
		{Row{Line: 2, Job: api.JobRequest{Argv: echo}}, "ok", true},
		{Row{Line: 3, Job: api.JobRequest{Argv: echo, StdinBlob: api.Digest([]byte("absent"))}}, api.CodeBlobNotFound, false},
		{Row{Line: 4, Job: api.JobRequest{Argv: echo, Snapshot: "absent"}}, api.CodeSnapshotNotFound, false},
		{Row{Line: 5}, api.CodeInvalidRequest, false},
	}
	var rows []*Row
	for i := range cases {
		rows = append(rows, &cases[i].row)
	}
	f.must(checker.check(t.Context(), "team", defaults, rows, accepted))
	for i, c := range cases {
		got := api.Code("ok")
		if c.row.Refusal != nil {
			got = c.row.Refusal.Code
		}
		if got != c.want || c.row.repeated != c.repeated {
			t.Errorf("row %d: got %v and repeated=%t, want %s", i, c.row.Refusal, c.row.repeated, c.want)
		}
	}
}

func TestARetryIsHeldAgainstTheTermsOfItsRows(t *testing.T) {
	const first = "templates: {changing: {allow_commands: [echo, id]}}\n"
	for config, want := range map[string]api.Code{
		first: "ok",
		first + "tenants: {team: {high_priority: false}}":                               api.CodePriorityNotAllowed,
		"templates: {changing: {allow_commands: [echo]}}":                               api.CodePolicyChanged,
		"templates: {changing: {allow_commands: [echo, id], max_limits: {pids: 1024}}}": api.CodePolicyChanged,
		"templates: {}": api.CodePolicyChanged,
	} {
		f := newFixture(t, first)
		f.origin("changing", queue.SessionSpec{}) // so that the ledger has the revision
		rows := []*Row{{Line: 1, Job: api.JobRequest{Template: "changing", Argv: echo, Priority: api.PriorityHigh}}}
		checker := &rowChecker{admission: f.admission, blobs: f.stores}
		f.must(checker.check(t.Context(), "team", new(api.BatchDefaults), rows, map[int64]string{}))
		admitted, err := f.admission.admitRows(t.Context(), f.caller(api.ScopeJobs), new(queue.Batch), rows)
		f.must(err)
		f.reload(config)
		if err := f.admission.admitRetry(t.Context(), "team", slices.Collect(maps.Keys(admitted.terms)), 1); verdict(err) != want {
			t.Errorf("%s: got %v, want %s", config, err, want)
		}
	}
}
