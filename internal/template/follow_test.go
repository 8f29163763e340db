package template_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/template"
)

const inForce = `templates:
  other: {allow_commands: [ls]}
  default:
    pool: {max_jobs: 1}
    allow_commands:
      - git status
    paths:
      deny:
        - .env
tenants:
  team: {max_queued: 10}
...
`

// follow starts from inForce. save replaces the file's content.
func follow(t *testing.T) (path string, follower *template.Follower, save func(string)) {
	path = filepath.Join(t.TempDir(), "t.yaml")
	save = func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save(inForce)
	file, err := template.LoadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return path, template.Follow(file), save
}

func TestAReloadAcceptsExactlyWhatARestartAccepts(t *testing.T) {
	texts := []string{
		strings.Replace(inForce, "{allow_commands: [ls]}", "{}", 1),
		strings.Replace(inForce, "allow_commands", "allow_comands", 1),
		"templates: {other: {allow_commands: [ls]}}\n",
	}
	for size := range len(inForce) {
		texts = append(texts, inForce[:size])
	}
	accepted := 0
	for _, text := range texts {
		path, follower, save := follow(t)
		save(text)
		reloaded, reloadErr := follower.Look(true)
		started, startErr := template.LoadFile(path)
		if !reflect.DeepEqual(reloaded, started) || fmt.Sprint(reloadErr) != fmt.Sprint(startErr) {
			t.Errorf("%q: a reload got %v, and a restart %v", text, reloadErr, startErr)
		}
		if reloaded != nil {
			accepted++
		}
	}
	if accepted == 0 || accepted == len(texts) {
		t.Errorf("%d of %d files were accepted, so only one outcome was compared", accepted, len(texts))
	}
}

func TestAChangeCountsOnceTwoLooksAgree(t *testing.T) {
	path, follower, save := follow(t)
	look := func(loads, fails bool) {
		t.Helper()
		if file, err := follower.Look(false); (file != nil) != loads || (err != nil) != fails {
			t.Fatalf("got %v and %v", file, err)
		}
	}
	look(false, false)
	for _, growing := range []string{"", "templates:\n  a: {}\n", "templates:\n  a: {}\n  b: {}\n"} {
		save(growing)
		look(false, false)
	}
	look(true, false)
	look(false, false)

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	look(false, false)
	look(false, true)
	look(false, false)
}
