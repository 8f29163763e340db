package template_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
)

// load reads a templates file that lies beside a tarball and two password files.
func load(t *testing.T, text string) (map[string]template.Template, string, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{"t.yaml": text, "app.tar": "", "password": "\ufeff two words\r\n", "blank": "\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	templates, err := template.Load(filepath.Join(dir, "t.yaml"))
	return templates, dir, err
}

func mustLoad(t *testing.T, text string) map[string]template.Template {
	t.Helper()
	templates, _, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return templates
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

const everyKey = `templates:
  node:
    image: node:22
    images: ["node:*"]
    group: big
    env: {VERSION: 1.10, DEBUG: no, MODE: 0755, CITY: Zürich}
    user: 1000:1000
    workdir: /app
    languages:
      js: {file: main.js, build: [node, --check, "{file}"], run: [node, "{file}"], env: {NO_COLOR: 1}}
    build_limits: {timeout_s: 2}
    limits: {timeout_s: 1.5, cpu_time_s: 1, cpus: 2, memory_mb: 64, disk_mb: 32, pids: 10, output_bytes: 1e3, stack_mb: 8}
    max_limits: {timeout_s: 3, cpu_time_s: 2, cpus: 4, memory_mb: 128, disk_mb: 64, pids: 20, output_bytes: 2_000, stack_mb: 16}
    pool: {min: 0, max_jobs: 5, max_age_s: 60}
`

func TestEveryKeyIsRead(t *testing.T) {
	equal(t, mustLoad(t, everyKey)["node"], template.Template{
		Name: "node", Group: "big", Source: template.Source{Reference: "node:22"}, Images: []string{"node:*"},
		Env:  map[string]string{"VERSION": "1.10", "DEBUG": "no", "MODE": "0755", "CITY": "Zürich"},
		User: "1000:1000", Workdir: "/app",
		Languages: map[string]template.Language{
			"js":     {File: "main.js", Build: []string{"node", "--check", "{file}"}, Run: []string{"node", "{file}"}, Env: map[string]string{"NO_COLOR": "1"}},
			"bash":   {File: "main.sh", Run: []string{"bash", "{file}"}},
			"python": {File: "main.py", Run: []string{"python3", "{file}"}, Interpreter: []string{"python3"}},
		},
		Limits:      api.Limits{TimeoutS: 1.5, CPUTimeS: 1, CPUs: 2, MemoryMB: 64, DiskMB: 32, PIDs: 10, OutputBytes: 1000, StackMB: 8},
		MaxLimits:   api.Limits{TimeoutS: 3, CPUTimeS: 2, CPUs: 4, MemoryMB: 128, DiskMB: 64, PIDs: 20, OutputBytes: 2000, StackMB: 16},
		Pool:        template.Pool{Min: 0, MaxJobs: 5, MaxAgeS: 60},
		BuildLimits: api.Limits{TimeoutS: 2, CPUTimeS: 2, CPUs: 1, MemoryMB: 128, DiskMB: 64, PIDs: 20, OutputBytes: 2000, StackMB: 16},
	})
}

func TestFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(everyKey)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"byte order mark":  "\ufeff" + everyKey,
		"UTF-16":           string(wide),
		"document markers": "---\n" + everyKey + "---\n# nothing more\n",
	} {
		t.Run(name, func(t *testing.T) { equal(t, mustLoad(t, text), mustLoad(t, everyKey)) })
	}
}

func TestBuiltInTemplatesExistWithoutAFile(t *testing.T) {
	builtin, err := template.Load("")
	equal(t, err, nil)
	equal(t, len(builtin), 2)
	equal(t, builtin["default"], template.Default())
	polyglot := builtin["polyglot"]
	equal(t, polyglot.Describe().Languages, []string{"bash", "c", "cpp", "go", "java", "javascript", "python", "rust"})
	equal(t, polyglot.Pool.Min, 0)
	for _, text := range []string{"templates:\n", "templates:\n  default:\n  polyglot:\n"} {
		equal(t, mustLoad(t, text), builtin)
	}
}

func TestPolyglotIsNoWayRoundTheDefaultsLimits(t *testing.T) {
	polyglot := mustLoad(t, "templates:\n  default:\n    image: node:22\n    user: nobody\n    max_limits: {timeout_s: 5}\n")["polyglot"]
	equal(t, [3]float64{polyglot.MaxLimits.TimeoutS, polyglot.Limits.TimeoutS, polyglot.BuildLimits.TimeoutS}, [3]float64{5, 5, 5})
	equal(t, [2]string{polyglot.User, polyglot.Source.Reference}, [2]string{"nobody", ""})
}

func TestTenantsShares(t *testing.T) {
	_, dir, _ := load(t, "tenants:\n  a: {weight: 2.5}\n  b: {max_running: 3}\n")
	file, err := template.LoadFile(filepath.Join(dir, "t.yaml"))
	equal(t, err, nil)
	equal(t, file.Tenants, map[string]template.Tenant{"a": {Weight: 2.5}, "b": {Weight: 1, MaxRunning: 3}})
	for _, setting := range []string{"weight", "max_running"} {
		if _, _, err := load(t, "tenants:\n  a:\n    "+setting+": 0\n"); err == nil || !strings.Contains(err.Error(), `line 3: tenant "a": `+setting) {
			t.Errorf("%s of 0: %v", setting, err)
		}
	}
}

func TestStatedLimitsMoveTheBuiltInOnesOnTheOtherSide(t *testing.T) {
	got := mustLoad(t, "templates: {a: {limits: {memory_mb: 65536, pids: 10}, max_limits: {timeout_s: 10, cpu_time_s: 5, cpus: 64}}}")["a"]
	equal(t, got.Limits, api.Limits{TimeoutS: 10, CPUTimeS: 5, CPUs: 1, MemoryMB: 65536, DiskMB: 4096, PIDs: 10, OutputBytes: 1 << 20, StackMB: 1024})
	equal(t, got.MaxLimits, api.Limits{TimeoutS: 10, CPUTimeS: 5, CPUs: 64, MemoryMB: 65536, DiskMB: 32768, PIDs: 4096, OutputBytes: 64 << 20, StackMB: 16384})
}

func TestCeilingBelowTheDefaultNumberOfProcessesLowersIt(t *testing.T) {
	equal(t, template.Default().Limits.PIDs, 1024)
	for _, got := range mustLoad(t, "templates: {default: {max_limits: {pids: 256}}}") {
		equal(t, [2]int64{got.Limits.PIDs, got.BuildLimits.PIDs}, [2]int64{256, 256})
	}
}

func TestTemplatesShareSettingsThroughAnchors(t *testing.T) {
	got := mustLoad(t, "templates:\n  a: &base {user: app, group: x}\n  b: {<<: *base, group: y, reuse: false}\n")["b"]
	equal(t, []string{got.User, got.Group}, []string{"app", "y"})
	equal(t, got.Pool, template.Pool{Min: 1, MaxJobs: 1, MaxAgeS: 3600})
}

func TestImageSourcesAndLogins(t *testing.T) {
	t.Setenv("TEST_PASSWORD", "from env")
	got, dir, err := load(t, `templates:
  built: {image: {packages: [g++, libc6-dev]}}
  saved: {image: {tarball: app.tar}}
  env: {image: {reference: team/app, username: u, password_env: TEST_PASSWORD}}
  file: {image: {reference: team/app, username: u, password_file: password}}
`)
	equal(t, err, nil)
	equal(t, got["built"].Source, template.Source{Packages: []string{"g++", "libc6-dev"}})
	equal(t, got["saved"].Source, template.Source{Tarball: filepath.Join(dir, "app.tar")})
	equal(t, got["env"].Source.Login, image.Login{Username: "u", Password: "from env"})
	equal(t, got["file"].Source.Login, image.Login{Username: "u", Password: " two words"})
}

func TestBadSettingIsReportedWithItsLineAndField(t *testing.T) {
	for setting, mention := range map[string]string{
		"limit: {}":                            "templates.a.limit is not a setting; the settings here are image,",
		"limits: {memory: 1}":                  "templates.a.limits.memory is not a setting",
		"limits: {memory_mb: 2G}":              "limits.memory_mb must be a whole number",
		"limits: {memory_mb: 64.5}":            "limits.memory_mb must be a whole number",
		"limits: {memory_mb: 0100}":            "limits.memory_mb must be a number without a leading zero",
		"limits: {memory_mb: 1e30}":            "limits.memory_mb",
		"limits: {timeout_s: 30s}":             "limits.timeout_s must be a number",
		"limits: {timeout_s: .inf}":            "limits.timeout_s must be a number",
		"limits: {cpus: -1}":                   "limits.cpus is -1",
		"limits: {pids: 101}":                  "limits.pids is 101, above the template's ceiling of 100",
		"limits: 5":                            "limits must be a mapping",
		"max_limits: {}":                       "max_limits is set on line 3 too",
		"images: node":                         "images must be a list",
		"images: [a, ~]":                       "images has an empty item",
		"images: ['a[']":                       "images has the broken pattern",
		"group: a b":                           "group is",
		"env: {A-B: x}":                        `env["A-B"] is not a POSIX name`,
		"env: [A=b]":                           "env must be a mapping",
		"user: 'a:b:c'":                        "user is",
		"workdir: app":                         "workdir is",
		"workdir: /a/../b":                     `workdir contains ".."`,
		"reuse: never":                         "reuse must be true or false",
		"pool: {min: -1}":                      "pool.min is -1",
		"pool: {max_jobs: 0}":                  "pool.max_jobs is 0",
		"pool: {max_age_s: 0}":                 "pool.max_age_s is 0",
		"languages: {c: {file: a.c}}":          "languages.c needs",
		"languages: {c: {file: ., run: [x]}}":  "languages.c needs",
		"languages: {c: {file: a, run: ['']}}": "languages.c needs",
		"languages: {c: {run: [x, {file}]}}":   "languages.c.run must be text; put it in quotes",
		"image: {}":                            "image needs one source",
		"image: Not An Image":                  "image.reference is",
		"image: {tarball: none.tar}":           "image.tarball is",
		"image: {packages: [a b]}":             "image.packages has",
		"image: {reference: a, password: x}":   "image.password is not a setting",
		"image: {reference: a, username: u}":   "image has an incomplete login",

		"image: {tarball: app.tar, reference: a}":                    "image needs one source",
		"image: {reference: a, username: u, password_env: NOT_SET_}": "image.password_env names",
		"image: {reference: a, username: u, password_file: none}":    "image.password_file cannot be read",
		"image: {reference: a, username: u, password_file: blank}":   "image.password_file is empty",
	} {
		_, _, err := load(t, "templates:\n  a:\n    max_limits: {pids: 100}\n    "+setting+"\n")
		if err == nil || !strings.Contains(err.Error(), "t.yaml: line 4: ") || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: want line 4 and %q, got %v", setting, mention, err)
		}
	}
}

func TestBadFileIsRefusedWithTheCause(t *testing.T) {
	for text, mention := range map[string]string{
		"default: {}\n":           "line 1: default is not a setting; the settings here are templates",
		"- a\n":                   "line 1: the file must be a mapping",
		"templates:\n\ta: {}\n":   "plain spaces for indents",
		"":                        "the file is empty",
		"# nothing\n":             "the file is empty",
		"templates:\n  a b: {}\n": `line 2: template "a b": its name is not allowed`,
		"templates:\n  a: {max_limits: {pids: -1}}\n":   "line 2: template \"a\": max_limits.pids is -1",
		"templates: {}\n---\ntemplates: {}\n":           "line 2: a second document",
		"templates: {a: {user: \xe9}}\n":                "UTF-8",
		"\xff\xfea":                                     "save the file as UTF-8",
		"templates: {a: &a {<<: *a}}":                   "contains itself",
		"templates: {a: {image: &a {<<: *a}}}":          "contains itself",
		"templates: {a: &a {<<: *a, user: x, user: y}}": "templates.a.user is set on line 1 too",
	} {
		if _, _, err := load(t, text); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%q: want %q, got %v", text, mention, err)
		}
	}
	if _, err := template.Load(filepath.Join(t.TempDir(), "none.yaml")); err == nil || !strings.Contains(err.Error(), "none.yaml") {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestImagePatternsStopAtASlashUnlessDoubled(t *testing.T) {
	open := template.Template{Images: []string{"python:*", "localhost/team/**"}}
	for ref, want := range map[string]bool{
		"python:3.13": true, "localhost/team/a/b:1": true,
		"python": false, "python:5000/other": false, "localhost/teams/a": false, "x/python:3": false,
	} {
		if open.AllowsImage(ref) != want {
			t.Errorf("%s: want %v", ref, want)
		}
	}
	if closed := template.Default(); closed.AllowsImage("python:3.13") {
		t.Error("a template without patterns allows an image")
	}
}

func TestRevisionChangesWithTheTemplateOrItsImageAndNothingElse(t *testing.T) {
	id := func(text, archive string) string {
		node := mustLoad(t, text)["node"]
		return node.Pin(image.Pinned{Archive: archive}).ID
	}
	first := id(everyKey, "a")
	equal(t, id("# a comment\n"+everyKey, "a"), first)
	if id(everyKey, "b") == first || id(strings.Replace(everyKey, "1.10", "1.11", 1), "a") == first {
		t.Error("a change kept the revision")
	}
}

func TestDescriptionListsLanguagesInOrder(t *testing.T) {
	node := mustLoad(t, everyKey)["node"]
	described := node.Describe()
	equal(t, described.Capabilities[:5], []api.Capability{"shell", "code", "files", "terminal", "ports"})
	equal(t, described.LanguageCommands["js"].Build, []string{"node", "--check", "{file}"})
	equal(t, described, api.Template{
		LanguageCommands: described.LanguageCommands,
		Capabilities:     described.Capabilities, Commands: []api.Command{}, Runtime: described.Runtime, Isolation: described.Isolation,
		Name: "node", Group: "big", Languages: []string{"bash", "js", "python"}, Images: []string{"node:*"}, Limits: node.Limits, MaxLimits: node.MaxLimits,
	})
}
