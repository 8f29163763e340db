package template_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

func loadRuntime(t *testing.T, entry string) (template.Template, error) {
	t.Helper()
	all, _, err := load(t, "templates:\n  polyglot: {"+entry+"}\n")
	return all[template.Polyglot], err
}

func TestSettingThatTheRuntimeWouldNotEnforceIsRefused(t *testing.T) {
	for entry, field := range map[string]string{
		"runtime: 'run c'":  "runtime",
		"runtime: bin/runc": "runtime",
		"runtime: gvisor, network: {allow: [example.com]}": "network",
		"runtime: crun, paths: {deny: [.env]}":             "paths",
		"runtime: gvisor, preload: [json]":                 "preload",
		"runtime: process, image: debian":                  "image",
		"runtime: process, images: ['*']":                  "images",
		"runtime: process, user: nobody":                   "user",
		"runtime: process, workdir: /srv":                  "workdir",
		"runtime: process, setup: [make]":                  "setup",
		"runtime: process, python_packages: [numpy]":       "python_packages",
	} {
		if _, err := loadRuntime(t, entry); err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), field+" is ") {
			t.Errorf("%s: got %v", entry, err)
		}
	}
}

func TestProcessTemplateHasItsOwnGroupNoImageAndPrivateBuilds(t *testing.T) {
	got, err := loadRuntime(t, "runtime: process")
	if err != nil || got.Group != template.ProcessGroup || got.Source.Packages != nil || got.Describe().Isolation != api.IsolationNone {
		t.Fatalf("got %+v, %v", got, err)
	}
	for name, language := range got.Languages {
		if slices.ContainsFunc(slices.Concat(language.Build, language.Run, []string{language.Env["GOCACHE"]}), func(word string) bool { return strings.HasPrefix(word, "/tmp/") }) {
			t.Errorf("jobs would share the files of %s: %+v", name, language)
		}
	}
	if usual, err := loadRuntime(t, "runtime: runc"); err != nil || usual.Runtime != "" || usual.Languages["c"].Run[0] != "/tmp/sandq-main" {
		t.Errorf("got %+v, %v", usual, err)
	}
	for field, request := range map[string]api.JobRequest{
		"user": {User: "root"}, "image": {Image: "debian"}, "snapshot": {Snapshot: "id"}, "files": {Files: map[string]api.File{"a/../../b": {}}},
	} {
		if refusal := got.SuitsRuntime(&request); refusal == nil || refusal.Code != api.CodeUnsupportedByRuntime || refusal.Details.Field != field {
			t.Errorf("%s: got %v", field, refusal)
		}
	}
}

func TestCommandIsToldTheStackThatTheRuntimeGives(t *testing.T) {
	for runtime, want := range map[string]string{"runc": "1024", "gvisor": "128", "io.containerd.runsc.v1": "128"} {
		got, err := loadRuntime(t, "runtime: "+runtime)
		equal(t, err, nil)
		equal(t, template.Expand([]string{"{stack_mb}"}, "", got.EffectiveLimits(got.Limits)), []string{want})
	}
}
