//go:build linux

package template_test

import (
	"os"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

func TestAPolicyThatCouldBeMisreadIsRefusedWithItsLineAndField(t *testing.T) {
	for setting, want := range map[string]string{
		"capabilities:":             "capabilities has no value",
		"allow_commands: ~":         "allow_commands has no value",
		"tenants:":                  "tenants has no value",
		"paths:":                    "paths has no value",
		"paths: {deny: }":           "paths.deny has no value",
		"max_limits:":               "max_limits has no value",
		"setup_network:":            "setup_network has no value",
		"setup_limits:":             "setup_limits has no value",
		"pool: {max_jobs: }":        "pool.max_jobs has no value",
		"capabilities: [shel]":      `capabilities has "shel"`,
		"capabilities: shell":       "capabilities must be a list",
		"paths: {allow: []}":        "paths.allow is empty",
		"paths: {denied: [a]}":      "paths.denied is not a setting",
		"paths: {deny: ['[a']}":     "paths.deny is the broken glob",
		"paths: {deny: [~/.a]}":     "~ has no meaning",
		"paths: {extensions: [py]}": `paths.extensions has "py"`,
		"allow_commands: ['(']":     "allow_commands has the broken pattern",
		"allow_env: ['[']":          "allow_env has the broken pattern",

		"{allow_commands: [ls], capabilities: [shell, code]}": "capabilities has code",
		"{allow_commands: [ls], capabilities: [files]}":       "capabilities lacks shell",
		"{allow_commands: [ls], runtime: gvisor}":             "leave files out of capabilities",
		"{allow_commands: [ls], images: ['*']}":               "images would let",

		"commands: {a: {}}":                                                                 "commands.a.run needs a fixed program",
		"commands: {a: {run: ['{x}'], args: {x: {}}}}":                                      "commands.a.run needs a fixed program",
		"commands: {a: {run: [env, /bin/bash, -ec, 'cat {x}'], args: {x: {}}}}":             "shell's script",
		"commands: {a: {run: [bash, -c, -o, pipefail, 'cat {x}'], args: {x: {}}}}":          "shell's script",
		"commands: {a: {run: [bash, -Eeuc, 'cat {x}'], args: {x: {}}}}":                     "shell's script",
		"commands: {a: {run: [bash, -c, -O, extglob, 'cat {x}'], args: {x: {}}}}":           "shell's script",
		"commands: {a: {run: [cat, '{y}'], args: {x: {}}}}":                                 "commands.a.args.x is not used",
		"commands: {a: {run: [cat, '-{x}'], args: {x: {list: true}}}}":                      "only a part of the word",
		"commands: {a: {run: [cat, '{x}'], args: {x: {type: int}}}}":                        `commands.a.args.x.type is "int"`,
		"commands: {a: {run: [cat, '{x}'], args: {x: {type: integer, default: many}}}}":     "commands.a.args.x.default is not of the type",
		"commands: {a: {run: [cat, '{x}'], args: {x: {type: number, default: [[1], {}]}}}}": "commands.a.args.x.default",
	} {
		_, _, err := load(t, "templates:\n  t:\n    "+setting+"\n")
		if err == nil || !strings.Contains(err.Error(), "line 3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}

func TestTheManualsExampleLoadsAndRunsItsCommand(t *testing.T) {
	page, err := os.ReadFile("../../docs/policy.md")
	testenv.Must(t, err)
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	agent, job := mustLoad(t, example)["agent"], api.JobRequest{Command: "test", Args: map[string]any{"verbose": true}}
	equal(t, agent.Permit(&job), nil)
	equal(t, job.Argv, []string{"python3", "-m", "pytest", "-v", "tests"})
}

func TestEmptyListsAllowNothing(t *testing.T) {
	for _, setting := range []string{"capabilities: []", "allow_commands: []", "allow_env: []"} {
		closed := mustLoad(t, "templates: {t: {"+setting+"}}")["t"]
		if closed.Permit(&api.JobRequest{Argv: []string{"true"}, Env: map[string]string{"A": "b"}}) == nil {
			t.Errorf("%s allowed a job", setting)
		}
	}
}

func TestPolyglotIsNoWayRoundARestrictedDefault(t *testing.T) {
	for _, polyglot := range []string{"", ", polyglot: {pool: {min: 1}}"} {
		all := mustLoad(t, "templates: {default: {allow_commands: [ls], paths: {deny: [.env]}}"+polyglot+"}")
		equal(t, all[template.Polyglot].Policy, all[api.DefaultTemplate].Policy)
		equal(t, all[template.Polyglot].Guarded, true)
	}
}

func TestPolyglotFollowsDefaultInEachKeyThatItLeavesOut(t *testing.T) {
	const strict = "allow_commands: [ls], paths: {deny: [.env]}"
	for _, c := range []struct{ def, polyglot, means string }{
		{"runtime: gvisor, user: nobody, reuse: false", "pool: {min: 1}", "runtime: gvisor, user: nobody, reuse: false, pool: {min: 1}"},
		{"max_limits: {timeout_s: 5, pids: 9}", "max_limits: {pids: 99}", "max_limits: {timeout_s: 5, pids: 99}"},
		{"runtime: gvisor, reuse: false", "runtime: runc, reuse: true", ""},
		{"network: {allow: [a.test]}", "network: none", ""},
		{strict, "allow_env: [A]", strict + ", allow_env: [A]"},
		{strict, "capabilities: [shell]", strict + ", capabilities: [shell]"},
		{strict, "capabilities: [code, files]", "paths: {deny: [.env]}, capabilities: [code, files]"},
		{"capabilities: [shell, code]", "allow_commands: [ls]", "capabilities: [shell], allow_commands: [ls]"},
		{"warm: false", "preload: [os]", "preload: [os]"},
	} {
		got := mustLoad(t, "templates: {default: {"+c.def+"}, polyglot: {"+c.polyglot+"}}")
		equal(t, got[template.Polyglot], mustLoad(t, "templates: {polyglot: {"+c.means+"}}")[template.Polyglot])
	}
}

func TestATighterUserOrReuseOutgrowsOlderCells(t *testing.T) {
	all := mustLoad(t, "templates: {old: {allow_commands: [ls]}, user: {allow_commands: [ls], user: nobody}, once: {allow_commands: [ls], reuse: false}, same: {allow_commands: [id]}}")
	for name, want := range map[string]bool{"user": true, "once": true, "same": false} {
		equal(t, new(all[name]).Outgrown(new(all["old"])) != "", want)
	}
}
