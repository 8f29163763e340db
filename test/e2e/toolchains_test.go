//go:build linux && toolchains

// These tests build two large images, so "make test-toolchains" runs them and "make test" does not.

package e2e

import (
	"bytes"
	"image/png"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func init() {
	shareTemplates("templates:\n  plots:\n    image: {packages: [python3-matplotlib]}\n    pool: {min: 0}\n")
}

func TestToolchainsBuildOnceAndJudgeCases(t *testing.T) {
	// Each program doubles a number. In place of DOUBLE, nonsense must fail.
	for language, program := range map[string]struct {
		source, double string
		builds         bool
	}{
		"python":     {"n = int(input()); print('é', DOUBLE)", "2 * n", false},
		"bash":       {"read n; echo é $((DOUBLE))", "2 * n", false},
		"javascript": {"const n = +require('fs').readFileSync(0); console.log('é', DOUBLE)", "2 * n", false},
		"c":          {"#include <math.h>\n#include <stdio.h>\nint main() { int n; scanf(\"%d\", &n); printf(\"é %g\", DOUBLE); }", "sqrt(4.0 * n * n)", true},
		"cpp":        {"#include <iostream>\nint main() { int n; std::cin >> n; std::cout << \"é \" << DOUBLE; }", "2 * n", true},
		"go":         {"package main\nimport \"fmt\"\nfunc main() { var n int; fmt.Scan(&n); fmt.Println(\"é\", DOUBLE) }", "2 * n", true},
		"java": {`public class Main { public static void main(String[] a) {
			int n = new java.util.Scanner(System.in).nextInt(); System.out.println("é " + DOUBLE); } }`, "2 * n", true},
	} {
		t.Run(language, func(t *testing.T) {
			request := api.JobRequest{
				Template: "polyglot", Language: language, Code: new(strings.Replace(program.source, "DOUBLE", program.double, 1)), User: "1000",
				Limits: api.Limits{MemoryMB: 128}, Cases: []api.Case{expecting("2\n", "é 4"), expecting("21\n", "é 42"), expecting("1\n", "é 3")},
			}
			job := shared(t).run(t, request)
			expectCases(t, job, api.StatusFailed, 2, "succeeded:true succeeded:true succeeded:false")
			if (job.Build != nil) != program.builds {
				t.Errorf("the build is %+v", job.Build)
			}

			request.Code = new(strings.Replace(program.source, "DOUBLE", "n +* 1", 1))
			job = shared(t).run(t, request)
			if job.Status != api.StatusFailed || *job.CasesPassed != 0 || program.builds && (job.Build.Status != api.StatusFailed || job.Build.Stderr == "") {
				t.Errorf("a broken program gave %+v with the build %+v", job, job.Build)
			}
		})
	}
}

func TestToolchainsReturnFiguresAndArraysOfASession(t *testing.T) {
	expect(t, shared(t).run(t, api.JobRequest{Template: "plots", Argv: []string{"true"}}), api.StatusSucceeded, "")
	c := converse(t, `{"template": "plots"}`)
	job := c.prints(python(`import matplotlib.pyplot as plt, numpy
plt.figure(figsize=(2, 1), dpi=100); plt.plot([1, 2]); plt.show()
plt.figure(figsize=(3, 1), dpi=100); plt.plot([2, 1])
result = {"sum": numpy.arange(3).sum(), "all": numpy.eye(1)}`), "")
	if len(job.Figures) != 2 || string(job.Result) != `{"sum":3,"all":[[1.0]]}` || job.Stderr != "" {
		t.Fatalf("got %d figures, the result %s and stderr %q", len(job.Figures), job.Result, job.Stderr)
	}
	for i, figure := range job.Figures {
		picture, err := png.Decode(bytes.NewReader(figure.PNG))
		testenv.Must(t, err)
		if width := picture.Bounds().Dx(); width != 200+100*i {
			t.Errorf("figure %d is %d wide", i, width)
		}
	}
	if job := c.prints(python("1"), ""); job.Figures != nil {
		t.Error("the figures came again")
	}
}
