//go:build linux

// Package deployments_test checks the programs' settings, and that the files in
// deployments/ name only what the programs have.
package deployments_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

var must = testenv.Must

// program is a section of the config file.
type program string

var programs = []program{"dispatcher", "worker", "dev"}

func (p program) run(t *testing.T, env []string, args ...string) (string, error) {
	t.Helper()
	name := string(p)
	if p == "dev" {
		name, args = "sandq", append([]string{"dev"}, args...)
	}
	cmd := exec.Command(fleet.Program(t, "cmd/"+name), args...)
	cmd.Env = append([]string{"HOME=/root"}, env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// flags returns the type of each setting that the program's help lists.
func (p program) flags(t *testing.T) map[string]string {
	t.Helper()
	help, err := p.run(t, nil, "--help")
	must(t, err)
	types := map[string]string{}
	for _, flag := range regexp.MustCompile(`(?m)^ {6}--([a-z0-9-]+) (\w*)`).FindAllStringSubmatch(help, -1) {
		types[flag[1]] = flag[2]
	}
	delete(types, "print-settings")
	delete(types, "remove-leftovers")
	if _, found := types["log-level"]; !found {
		t.Fatalf("cannot read the flags in:\n%s", help)
	}
	return types
}

func (p program) settings(t *testing.T, env []string, args ...string) map[string]any {
	t.Helper()
	output, err := p.run(t, env, append(args, "--print-settings")...)
	var file map[program]map[string]any
	if err != nil || yaml.Unmarshal([]byte(output), &file) != nil {
		t.Fatalf("%s: %v: %s", p, err, output)
	}
	return file[p]
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "sandq.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// value returns one of a type for a source, which differs from that of the source below it.
func value(kind string, source int) string {
	switch kind {
	case "":
		return fmt.Sprint(source%2 == 1)
	case "duration":
		return fmt.Sprint(source+40, "s")
	}
	return fmt.Sprint(source + 40)
}

func TestEverySettingComesFromAFlagOrElseAVariableOrElseTheFile(t *testing.T) {
	for _, p := range programs {
		flags := p.flags(t)
		delete(flags, "config")
		file, env, args := string(p)+":\n", []string{}, []string{}
		for name, kind := range flags {
			file += fmt.Sprintf("  %s: %s\n", daemon.Key(name), value(kind, 1))
			env, args = append(env, daemon.Variable(name)+"="+value(kind, 2)), append(args, "--"+name+"="+value(kind, 3))
		}
		path := writeFile(t, file)
		if _, err := template.LoadFile(path); err != nil {
			t.Errorf("the templates' reader refuses the section %s: %v", p, err)
		}
		for source, got := range map[int]map[string]any{
			1: p.settings(t, []string{"SANDQ_CONFIG=" + path}),
			2: p.settings(t, env, "--config", path),
			3: p.settings(t, env, append(args, "--config", path)...),
		} {
			for name, kind := range flags {
				if got := strings.Trim(fmt.Sprint(got[daemon.Key(name)]), "[]"); got != value(kind, source) {
					t.Errorf("%s --%s is %s, want %s", p, name, got, value(kind, source))
				}
			}
		}
	}
}

func TestPrintedSettingsCanBeReadBackAndHaveNoPasswords(t *testing.T) {
	for _, p := range programs {
		printed, err := p.run(t, nil, "--print-settings")
		must(t, err)
		if again, err := p.run(t, nil, "--print-settings", "--config", writeFile(t, printed)); err != nil || again != printed {
			t.Errorf("%s printed:\n%s\nand then %v:\n%s", p, printed, err, again)
		}
	}
	if odd := program("worker").settings(t, nil, "--nats-url=u:secret@a:1", "--redis-url=redis://:se/c,r@et@a:1"); odd["nats_url"] != "xxxxx@a:1" || odd["redis_url"] != "redis://xxxxx@a:1" {
		t.Errorf("odd URLs print as %v and %v", odd["nats_url"], odd["redis_url"])
	}
	got := program("worker").settings(t, nil, "--nats-url=nats://u:secret@a:1,nats://secret@b:2", "--redis-url=redis+sentinel://:secret@a:1,b:2/m?sentinel_password=secret&db=1")
	if got["nats_url"] != "nats://xxxxx@a:1,nats://xxxxx@b:2" || got["redis_url"] != "redis+sentinel://xxxxx@a:1,b:2/m?sentinel_password=xxxxx&db=1" {
		t.Errorf("got %v", got)
	}
}

func TestAFaultInTheFileIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"worker:\n  slot: 2\n":                "line 2: worker.slot is not a setting; the settings here are ",
		"worker:\n  drain-timeout: 2s\n":      "drain_timeout",
		"worker:\n\n  drain_timeout: 60\n":    "line 3: worker.drain_timeout must be a time such as 90s or 24h",
		"worker:\n  slots: 010\n":             "line 2: worker.slots must be a whole number",
		"worker: {group: [a, b]}":             "worker.group must be text",
		"worker: {slots: 1, slots: 2}":        "each key once",
		"worker: [slots]":                     "line 1: worker must be a mapping",
		"worker:\n\tslots: 1":                 "plain spaces",
		"workers:\n  slots: 1":                "has no section \"worker\"",
		"worker: {}\n---\nworker: {slots: 1}": "a second document",
	} {
		if got, err := program("worker").run(t, nil, "--config", writeFile(t, file)); err == nil || !strings.Contains(got, want) {
			t.Errorf("%q: got %v and %q, want %q", file, err, got, want)
		}
	}
}

func TestEveryProgramSaysItsVersion(t *testing.T) {
	for _, name := range []string{"sandq", "dispatcher", "worker", "sandq-guest"} {
		if got, err := program(name).run(t, nil, "--version"); err != nil || got != name+" version (devel)\n" {
			t.Errorf("%s: got %v and %q", name, err, got)
		}
	}
}
