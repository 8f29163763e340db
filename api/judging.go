package api

import (
	"cmp"
	"iter"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
)

// JudgeProgram is a checker or an interactor. It runs apart from the job's program,
// which can see neither it nor the answers.
type JudgeProgram struct {
	Code       *string         `json:"code" doc:"Its source."`
	Language   string          `json:"language,omitempty" doc:"Any language of the job's template. Default: python."`
	Files      map[string]File `json:"files,omitempty" doc:"Files to put beside its source, such as testlib.h, by relative path."`
	Protocol   Protocol        `json:"protocol,omitempty" enum:"testlib,kattis" doc:"How it is started, and how it answers. Default: testlib."`
	Argv       []string        `json:"argv,omitempty" doc:"Arguments to add after those of its protocol."`
	BuildFlags []string        `json:"build_flags,omitempty" doc:"Arguments to add to its language's build."`
	MaxScore   float64         `json:"max_score,omitzero" doc:"The points that it gives a perfect answer. Default: 1."`
	Limits     Limits          `json:"limits,omitzero" doc:"Its limits for each case. Default: 20 s and 1024 MiB."`
}

// Protocol is the convention that a checker or an interactor follows.
type Protocol string

// The protocols.
const (
	// ProtocolTestlib is that of testlib.h, Polygon and Codeforces.
	ProtocolTestlib Protocol = "testlib"
	// ProtocolKattis is that of output validators in the problem package format.
	ProtocolKattis Protocol = "kattis"
)

// Tests asks for a run of pytest.
type Tests struct {
	Paths    []string `json:"paths,omitempty" doc:"Files, folders or test ids for pytest. Default: all that it finds."`
	MustPass []string `json:"must_pass,omitzero" doc:"The ids of the tests that must pass. A file, class or function stands for all its tests. Default: all."`
}

// TestedFile is the name under which a job with tests has its code.
const TestedFile = "main.py"

// CallLanguages returns the languages whose functions a job can call.
func CallLanguages() []string { return []string{"python", "javascript"} }

// callName is a function's name, or a class's and its method's.
var callName = regexp.MustCompile(`^[\pL_$][\pL\pN_$]*(\.[\pL_$][\pL\pN_$]*)*$`)

// JudgePrograms returns the checker and the interactor that are set, by their fields' names.
func (r *JobRequest) JudgePrograms() iter.Seq2[string, *JudgeProgram] {
	return func(yield func(string, *JudgeProgram) bool) {
		if r.Checker != nil && !yield("checker", r.Checker) {
			return
		}
		if r.Interactor != nil {
			yield("interactor", r.Interactor)
		}
	}
}

func (r *JobRequest) validateBuild() *Error {
	if r.Code == nil {
		if field := firstSet(option{"build_limits", r.BuildLimits != Limits{}}, option{"build_flags", len(r.BuildFlags) > 0}); field != "" {
			return Invalid(field, "is set, but the job has no code").Suggest("Remove %s, or send the program as code.", field)
		}
	}
	if err := r.BuildLimits.Validate(); err != nil {
		return err.Under("build_")
	}
	return validateBuildFlags(r.BuildFlags)
}

func validateBuildFlags(flags []string) *Error {
	if slices.ContainsFunc(flags, func(flag string) bool { return flag == "" || strings.Contains(flag, "\n") }) {
		return Invalid("build_flags", "has an item that is empty or has a line break").Suggest(`Give one argument in each item, such as ["-O0", "-DLOCAL"].`)
	}
	return validateArgs("build_flags", flags)
}

func (r *JobRequest) validateJudgePrograms() *Error {
	for field, program := range r.JudgePrograms() {
		if other := firstSet(option{"compare", r.Compare != ""}, option{"tolerance", r.Tolerance != nil}, option{"ignore_case", r.IgnoreCase}); other != "" {
			return Invalid(other, "is set, but the %s decides what passes", field).Suggest("Remove one of the two.")
		}
		if err := program.validate(); err != nil {
			return err.Under(field + ".")
		}
	}
	switch {
	case r.Interactor == nil:
		return nil
	case r.Call != "":
		return Invalid("call", "is set, but an interactor talks to a whole program").Suggest("Remove one of the two.")
	case r.MergeStderr:
		return Invalid("merge_stderr", "would send the program's stderr to the interactor").Suggest("Remove merge_stderr.")
	case r.Checker != nil && r.Interactor.Protocol == ProtocolKattis:
		return Invalid("checker", "is set, but a kattis interactor leaves no output to check").Suggest("Remove the checker: the interactor gives the verdict.")
	}
	return nil
}

func (p *JudgeProgram) validate() *Error {
	switch {
	case p.Code == nil || strings.TrimSpace(*p.Code) == "":
		return Invalid("code", "is missing or empty").Suggest("Give the program's source.")
	case !slices.Contains([]Protocol{"", ProtocolTestlib, ProtocolKattis}, p.Protocol):
		return Invalid("protocol", "is %s", Quote(string(p.Protocol))).Suggest("Use testlib or kattis.")
	case p.MaxScore < 0 || math.IsNaN(p.MaxScore) || math.IsInf(p.MaxScore, 0):
		return Invalid("max_score", "is %s", number(p.MaxScore)).Suggest("Give the points of a perfect answer, such as 100.")
	}
	for name := range p.Files {
		if path.IsAbs(name) {
			return Invalid(FileField(name), "is an absolute path").Suggest("Give a path from the folder of the program's source.")
		}
	}
	return cmp.Or(validateFiles(p.Files), validateArgs("argv", p.Argv), validateBuildFlags(p.BuildFlags), p.Limits.Validate())
}

func (r *JobRequest) validateCall() *Error {
	switch language := cmp.Or(r.Language, DefaultLanguage); {
	case r.Call == "":
		return nil
	case r.Code == nil:
		return Invalid("call", "is set, but the job has no code").Suggest("Send the source that has the function as code.")
	case !slices.Contains(CallLanguages(), language):
		return Invalid("call", "is set, but language is %s", Quote(language)).Suggest("Use python or javascript, or have the program read stdin.")
	case len(r.Call) > MaxNameBytes || !callName.MatchString(r.Call):
		return Invalid("call", "is %s, which is not a name", Quote(r.Call)).Suggest(`Write it as "solve" or "Solution.solve", without parentheses.`)
	case r.Compare != "" && r.Compare != CompareJSON:
		return Invalid("compare", "is %s, but the values of a call are compared as json", r.Compare).Suggest("Remove compare. For real numbers, set tolerance.")
	}
	return nil
}

func (r *JobRequest) validateTests() *Error {
	if r.Tests == nil {
		return nil
	}
	other := firstSet(option{"argv", r.Argv != nil}, option{"shell", r.Shell != nil}, option{"command", r.Command != ""},
		option{"cases", r.Cases != nil}, option{"stdin", r.hasStdin()}, option{"background", r.Background}, option{"build_flags", len(r.BuildFlags) > 0})
	switch {
	case other != "":
		return Invalid(other, "does not go with tests, which runs pytest").Suggest("Remove one of the two.")
	case r.Language != "" && r.Language != DefaultLanguage:
		return Invalid("language", "is %s, but tests runs pytest", Quote(r.Language)).Suggest("Use python, or use cases.")
	case r.Tests.MustPass != nil && len(r.Tests.MustPass) == 0:
		return Invalid("tests.must_pass", "is empty, so the job would pass without a test").Suggest("Name a test, or leave must_pass out to require all.")
	case slices.Contains(r.Tests.Paths, ""):
		return Invalid("tests.paths", "has an empty item").Suggest("Remove it.")
	case slices.Contains(r.Tests.MustPass, ""):
		return Invalid("tests.must_pass", "has an empty item").Suggest("Remove it.")
	}
	for name := range r.Files {
		if r.Code != nil && path.Clean(name) == path.Join(r.Cwd, TestedFile) {
			return Invalid(FileField(name), "is where a job with tests has its code").Suggest("Remove the file, or remove code.")
		}
	}
	return validateArgs("tests.paths", r.Tests.Paths)
}
