//go:build linux

package machine

import (
	"bytes"
	"context"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// maxScannedBytes is how much of a Python file configuresPreload reads.
const maxScannedBytes = 1 << 20

var (
	variableAssignment = regexp.MustCompile(`environb?\s*(\[[^\]]*\]\s*\+?=[^=]|\|=|\.(setdefault|update|pop)\b)|\bputenv\b`)
	importStatement    = regexp.MustCompile(`\b(?:import|from)[ \t]+([\w., \t]+)`)
	topLevelName       = regexp.MustCompile(`(?:^|,)\s*(\w+)`)
)

// warmth is what a sandbox knows of its interpreter.
type warmth struct {
	model *wire.Warm
	// unbufferedEnv is the model's environment for a job that is not buffered.
	unbufferedEnv []string
	starts        int
	// warmed is nil until an interpreter has been asked for, and once it has died.
	warmed *wire.Warmed
	// staged says that the present job's files and user suit it.
	staged bool
}

func (w *warmth) setModel(warm *runner.Warm, image *runner.Image) {
	model := *warm.Model
	model.Buffered = false
	w.unbufferedEnv = environment(&model, image)
	model.Buffered = true
	workdir, _ := jobWorkdir(&model, image)
	w.model = &wire.Warm{
		Argv: model.Command(model.Program.Path), Env: environment(&model, image), User: jobUser(&model, image),
		Workdir: workdir, StackBytes: stackBytes(&model), Hidden: warm.Hidden, Preload: warm.Preload,
	}
}

// suits reports whether the staged job's run would start as the interpreter did.
func (w *warmth) suits(run *wire.Run) bool {
	return w.staged && slices.Equal(run.Argv, w.model.Argv) && run.StackBytes == w.model.StackBytes &&
		(slices.Equal(run.Env, w.model.Env) || slices.Equal(run.Env, w.unbufferedEnv))
}

// configuresPreload reports whether a Python file of the job seems to set a variable and
// then import a preloaded package, which in a fork has read its variables long before.
func (w *warmth) configuresPreload(ctx context.Context, job *runner.Job) bool {
	if len(w.model.Preload) == 0 {
		return false
	}
	configures := func(file runner.File) bool {
		content, err := file.Open(ctx)
		if err != nil {
			return true
		}
		defer content.Close()
		source, err := io.ReadAll(io.LimitReader(content, maxScannedBytes))
		return err != nil || setsVariableBeforeImport(source, w.model.Preload)
	}
	return job.Program != nil && configures(*job.Program) ||
		slices.ContainsFunc(job.Files, func(file runner.File) bool { return path.Ext(file.Path) == ".py" && configures(file) })
}

func setsVariableBeforeImport(source []byte, modules []string) bool {
	if !bytes.Contains(source, []byte("env")) { // most programs need no slower search
		return false
	}
	assignment := variableAssignment.FindIndex(source)
	if assignment == nil {
		return false
	}
	for _, statement := range importStatement.FindAllSubmatch(source[assignment[0]:], -1) {
		for _, name := range topLevelName.FindAllSubmatch(statement[1], -1) {
			if slices.ContainsFunc(modules, func(module string) bool { return strings.HasPrefix(module+".", string(name[1])+".") }) {
				return true
			}
		}
	}
	return false
}

// disturbedBy reports whether the interpreter might have found a file while it started.
func (w *warmth) disturbedBy(file string) bool {
	name, inside := strings.CutPrefix(file, w.model.Workdir+"/")
	// Hidden folders hold settings, and the user's own packages where HOME is the working folder.
	if !inside || w.warmed.Entangled || strings.HasPrefix(name, ".") {
		return true
	}
	parts := strings.Split(name, "/")
	if last := len(parts) - 1; slices.Contains([]string{".py", ".pyc", ".so"}, path.Ext(name)) {
		parts[last], _, _ = strings.Cut(parts[last], ".")
	}
	return slices.ContainsFunc(parts, func(part string) bool { return slices.Contains(w.warmed.Modules, part) })
}
