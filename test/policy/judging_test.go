//go:build linux

package policy

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client/batchrun"
	"github.com/sandq/sandq/internal/testenv"
)

func TestJudgingIsNoWayRoundAPolicy(t *testing.T) {
	echo, file := []string{"echo"}, map[string]api.File{".env": {Text: new("")}}
	program := &api.JudgeProgram{Code: new("pass")}
	for field, job := range map[string]api.JobRequest{
		"cases[0].argv":  {Template: "listed", Argv: []string{"mkdir", "made"}, Cases: []api.Case{{Argv: []string{"other"}}}},
		"cases[0].env":   {Template: "listed", Argv: echo, Cases: []api.Case{{Env: map[string]string{"LD_PRELOAD": "x"}}}},
		"cases[0].files": {Template: "coder", Code: new(""), Cases: []api.Case{{Files: file}}},
		"checker":        {Template: "listed", Argv: echo, Cases: []api.Case{{}}, Checker: program},
		"interactor":     {Template: "listed", Argv: echo, Cases: []api.Case{{}}, Interactor: program},
		"tests":          {Template: "listed", Tests: &api.Tests{}},
	} {
		_, err := c.Run(t.Context(), job)
		if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.HTTPStatus() != 403 || !strings.HasPrefix(refusal.Details.Field, field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
	job, err := c.Run(t.Context(), api.JobRequest{Template: "ruled", Argv: echo, Cases: []api.Case{{Files: file}}})
	if err != nil || job.Error == nil || job.Error.Code != api.CodePathDenied || job.Verdict != "" {
		t.Errorf("a case wrote a denied file: got %+v and %v", job, err)
	}
}

func TestAFileDoesNotGetItsOldResultsOnceItsTemplateHasChanged(t *testing.T) {
	rows := `{"template": "changing", "shell": "echo $V", "name": "` + api.NewID() + `"}`
	out := filepath.Join(t.TempDir(), "out")
	run := func(fresh bool) (*batchrun.Summary, error) {
		runner, err := batchrun.Open(strings.NewReader(rows), batchrun.Options{Out: out, Fresh: fresh})
		testenv.Must(t, err)
		defer runner.Close()
		return runner.Run(t.Context(), c)
	}
	reload(t, changing("env: {V: old}"))
	first, err := run(false)
	testenv.Must(t, err)

	reload(t, changing("env: {V: old}, capabilities: [shell]"))
	again, err := run(false)
	testenv.Must(t, err)
	is(t, again.Batch.ID, first.Batch.ID)

	reload(t, changing("env: {V: new}"))
	_, err = run(false)
	is(t, errors.Is(err, batchrun.ErrTemplateChanged), true)
	fresh, err := run(true)
	testenv.Must(t, err)
	is(t, fresh.Batch.ID == first.Batch.ID, false)
}
