//go:build linux

package process

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/guestsession"
)

// privateTemp starts a language's argument or variable that names a file in the job's TMPDIR.
const privateTemp = wire.Home + "/tmp/"

// adapt returns a copy of a job whose paths are in cellDir. It refuses a job that needs a root file
// system or a user of its own.
func adapt(job *runner.Job, cellDir string) (*runner.Job, error) {
	if job.User != "" {
		return nil, guestsession.Unsupported(api.RuntimeProcess, "another user").At("user")
	}
	for _, file := range job.Files {
		if !filepath.IsLocal(file.Path) {
			return nil, guestsession.Unsupported(api.RuntimeProcess, "files outside the working folder, such as "+api.Quote(file.Path)).At("files")
		}
	}
	relocate := func(word string) string {
		if name, ok := strings.CutPrefix(word, privateTemp); ok {
			return cellDir + "/tmp/" + name
		}
		return word
	}
	adapted := *job
	adapted.Workdir = ""
	if job.Program != nil && filepath.IsAbs(job.Program.Path) {
		adapted.Program = new(*job.Program)
		adapted.Program.Path = filepath.Join(cellDir, job.Program.Path)
	}
	adapted.Env = maps.Clone(job.Env)
	for name, value := range job.Env {
		adapted.Env[name] = relocate(value)
	}
	adapted.Command = func(program string) []string {
		argv := slices.Clone(job.Command(program))
		for i := range argv {
			argv[i] = relocate(argv[i])
		}
		return argv
	}
	return &adapted, nil
}
