//go:build linux

package e2e

import (
	"testing"

	"github.com/sandq/sandq/api"
)

func init() {
	shareTemplates(`templates:
  preloading: {preload: [decimal], env: {K: template}, user: "1000", workdir: /srv/app, pool: {min: 0}}
  unloadable: {preload: [no_such_module], pool: {min: 0}}
`)
}

func TestPythonJobsAreForksUnlessThatWouldShow(t *testing.T) {
	s := shared(t)
	code := new(`import sys; print("typing" in sys.modules, "decimal" in sys.modules)`)
	for name, c := range map[string]struct {
		request api.JobRequest
		stdout  string
		warm    bool
	}{
		// Only the modules that the template names are in sight.
		"the default template":   {api.JobRequest{Code: code}, "False False\n", true},
		"an argv":                {api.JobRequest{Argv: []string{"python3", "main.py"}, Files: map[string]api.File{"main.py": {Text: code}}}, "False False\n", true},
		"a template's modules":   {api.JobRequest{Code: code, Template: "preloading"}, "False True\n", true},
		"opted out":              {api.JobRequest{Code: code, Warm: new(false)}, "False False\n", false},
		"a variable":             {api.JobRequest{Code: code, Template: "preloading", Env: map[string]string{"K": "job"}}, "False False\n", false},
		"a module that is amiss": {api.JobRequest{Code: code, Template: "unloadable"}, "False False\n", false},
	} {
		t.Run(name, func(t *testing.T) {
			job := s.run(t, c.request)
			expect(t, job, api.StatusSucceeded, c.stdout)
			if job.Warm != c.warm {
				t.Errorf("warm is %v", job.Warm)
			}
		})
	}
	t.Run("cases", func(t *testing.T) {
		job := s.run(t, api.JobRequest{
			Code:  new("import os, random\nprint(input(), os.path.exists('f'), hasattr(random, 'x'))\nrandom.x = open('f', 'w')"),
			Cases: []api.Case{expecting("a\n", "a False False"), expecting("b\n", "b False False")},
		})
		expectCases(t, job, api.StatusSucceeded, 2, "succeeded:true succeeded:true")
		if !job.Warm {
			t.Error("the cases were no forks")
		}
	})
}
