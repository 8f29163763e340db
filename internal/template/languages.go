package template

import (
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
)

// FilePlaceholder stands for the program's file in a language's command.
const FilePlaceholder = "{file}"

// Language says how to run a job's code.
type Language struct {
	File string `json:"file" yaml:"file"`
	// Build may be empty. The files that it leaves are there for Run.
	Build []string `json:"build,omitempty" yaml:"build"`
	Run   []string `json:"run" yaml:"run"`
	// Interpreter starts a Python, which in a session runs all such code instead of Run.
	Interpreter []string          `json:"interpreter,omitempty" yaml:"interpreter"`
	Env         map[string]string `json:"env,omitempty" yaml:"env"`
}

// Expand fills in the placeholders of a language's command.
func Expand(command []string, file string, limits api.Limits) []string {
	placeholders := strings.NewReplacer(FilePlaceholder, file,
		"{memory_mb}", strconv.FormatInt(limits.MemoryMB, 10), "{stack_mb}", strconv.FormatInt(limits.Stack(), 10),
		"{cpus}", strconv.Itoa(int(math.Ceil(limits.CPUs))))
	argv := make([]string, len(command))
	for i, word := range command {
		argv[i] = placeholders.Replace(word)
	}
	return argv
}

func validateLanguages(t *Template) *api.Error {
	for _, name := range slices.Sorted(maps.Keys(t.Languages)) {
		language, field := t.Languages[name], "languages."+name
		run := api.JobRequest{Argv: language.Run, Files: map[string]api.File{language.File: {Text: new("")}}}
		broken := func(argv []string) bool { return len(argv) > 0 && (&api.JobRequest{Argv: argv}).Validate() != nil }
		if run.Validate() != nil || language.File != path.Base(language.File) || broken(language.Build) || broken(language.Interpreter) {
			return api.Invalid(field, "needs a plain file name and a command").
				Suggest(`Write it as {file: main.py, run: [python3, "%s"]}.`, FilePlaceholder)
		}
		if len(language.Interpreter) > 0 && len(language.Build) > 0 {
			return api.Invalid(field, "has both an interpreter and a build").Suggest("Keep one of the two.")
		}
		if err := api.ValidateEnv(language.Env); err != nil {
			return err.Under(field + ".")
		}
	}
	return nil
}
