//go:build linux

package cells

import (
	"bytes"
	"context"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/runner"
)

// maxScannedBytes is how much of a Python file configuresPreload reads.
const maxScannedBytes = 1 << 20

var (
	variableAssignment = regexp.MustCompile(`environb?\s*(\[[^\]]*\]\s*\+?=[^=]|\|=|\.(setdefault|update|pop)\b)|\bputenv\b`)
	importStatement    = regexp.MustCompile(`\b(?:import|from)[ \t]+([\w., \t]+)`)
	topLevelName       = regexp.MustCompile(`(?:^|,)\s*(\w+)`)
)

// configuresPreload reports whether a Python file of the job seems to set a variable and
// then import a preloaded package, which in a fork has read its variables long before.
func configuresPreload(ctx context.Context, job *runner.Job, preload []string) bool {
	if len(preload) == 0 {
		return false
	}
	configures := func(file runner.File) bool {
		content, err := file.Open(ctx)
		if err != nil {
			return true
		}
		defer content.Close()
		source, err := io.ReadAll(io.LimitReader(content, maxScannedBytes))
		return err != nil || setsVariableBeforeImport(source, preload)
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
