package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
)

// languageOfExtension is for the languages of the built-in templates.
var languageOfExtension = map[string]string{
	".py": "python", ".sh": "bash", ".js": "javascript", ".c": "c", ".cc": "cpp", ".cpp": "cpp", ".cxx": "cpp", ".go": "go", ".java": "java", ".rs": "rust",
}

// judgeFlags say how a job is judged.
type judgeFlags struct {
	cases, checker, interactor string
	// judge has the settings that a checker and an interactor share.
	judge      api.JudgeProgram
	judgeFiles []string
	tests      api.Tests
}

func (f *judgeFlags) register(cmd *cobra.Command, job *api.JobRequest) {
	flags := cmd.Flags()
	flags.StringArrayVar(&job.BuildFlags, "build-flag", nil, "add `FLAG` to the build of --code (repeatable)")
	flags.StringVar(&f.cases, "cases", "", "run once for each case in `PATH`: a JSON or JSONL file, or a folder of .in files with .ans or .out files")
	flags.StringVar((*string)(&job.Compare), "compare", "", "the `WAY` to match output: trim (default), exact, tokens, float or json")
	flags.Func("tolerance", "let numbers be off by `ERROR`, such as 1e-6", func(text string) error {
		value, err := strconv.ParseFloat(text, 64)
		job.Tolerance = &value
		return err
	})
	flags.BoolVar(&job.IgnoreCase, "ignore-case", false, "let upper and lower case match")
	flags.BoolVar(&job.StopOnFailure, "stop-on-failure", false, "run no case after the first that does not pass")
	flags.StringVar(&job.Call, "call", "", "call the `FUNCTION` or Class.method of --code with each case's args")
	flags.StringVar(&f.checker, "checker", "", "have the program in `FILE` judge each case's output")
	flags.StringVar(&f.interactor, "interactor", "", "have the program in `FILE` talk to the job's, and judge it")
	flags.StringVar((*string)(&f.judge.Protocol), "protocol", "", "the `CONVENTION` that those two follow: testlib (default) or kattis")
	flags.StringVar(&f.judge.Language, "checker-language", "", "their `LANGUAGE` (default by the file's extension)")
	flags.StringArrayVar(&f.judgeFiles, "checker-file", nil, "give them a file or folder, as `[DEST=]SOURCE` (repeatable)")
	flags.Float64Var(&f.judge.MaxScore, "max-score", 0, "the `POINTS` that they give a perfect answer (default 1)")
	flags.StringArrayVar(&f.tests.Paths, "tests", nil, "run pytest on `PATH`, which a --file or the image has (repeatable)")
	flags.StringArrayVar(&f.tests.MustPass, "must-pass", nil, "require only the test with this `ID` to pass (repeatable)")
}

func (f *judgeFlags) hasTests() bool { return f.tests.Paths != nil || f.tests.MustPass != nil }

// describe fills in all but the content of the cases and of the checker's files.
func (f *judgeFlags) describe(cmd *cobra.Command, job *api.JobRequest) (err error) {
	if err := refuseEmpty(cmd, "cases", "checker", "interactor", "call"); err != nil {
		return err
	}
	if f.hasTests() {
		job.Tests = &f.tests
	}
	if f.cases != "" {
		job.Cases = []api.Case{{}} // it stands in for them while the rest is validated
		if job.Call != "" {
			job.Cases[0].Returns = []byte("null")
		}
	}
	if job.Checker, err = f.program(cmd, "checker", f.checker); err != nil {
		return err
	}
	if job.Interactor, err = f.program(cmd, "interactor", f.interactor); err != nil {
		return err
	}
	for _, name := range []string{"protocol", "checker-language", "checker-file", "max-score"} {
		if cmd.Flags().Changed(name) && job.Checker == nil && job.Interactor == nil {
			return usageError(cmd, "--%s needs --checker or --interactor", name)
		}
	}
	return nil
}

func (f *judgeFlags) program(cmd *cobra.Command, flag, path string) (_ *api.JudgeProgram, err error) {
	if path == "" {
		return nil, nil
	}
	program := f.judge
	program.Language = cmp.Or(program.Language, languageOfExtension[filepath.Ext(path)])
	if program.Language == "" {
		return nil, usageError(cmd, "the name %s does not tell its language, so give --checker-language", api.Quote(path))
	}
	if program.Code, err = readCode(path, cmd.InOrStdin()); err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return &program, nil
}

// attach gives the job its cases, and its checker and interactor their files.
func (f *judgeFlags) attach(ctx context.Context, in *inputs, job *api.JobRequest) (err error) {
	for _, program := range job.JudgePrograms() {
		if program.Files, err = in.loadFiles(ctx, "--checker-file", f.judgeFiles); err != nil {
			return err
		}
	}
	if f.cases == "" {
		return nil
	}
	if job.Cases, err = loadCases(ctx, in, f.cases, job.Checker != nil || job.Interactor != nil); err != nil {
		return fmt.Errorf("--cases %s: %w", f.cases, err)
	}
	return nil
}
