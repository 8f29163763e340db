//go:build linux

package jobspec

import (
	"reflect"
	"slices"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

func TestJobsVariablesWinOverTheImagesAndThoseOverDefaults(t *testing.T) {
	job := &runner.Job{Env: map[string]string{"A": "job"}, Limits: api.Limits{CPUs: 1.5}}
	env := Env(job, &ocispec.ImageConfig{Env: []string{"A=image", "PATH=/image"}})
	for _, want := range []string{"A=job", "PATH=/image", "OMP_NUM_THREADS=2", "PYTHONUNBUFFERED=1"} {
		if !slices.Contains(env, want) {
			t.Errorf("%s is not in %q", want, env)
		}
	}
}

func TestFilesAreRelativeToTheWorkingFolderAndTheProgramToCwd(t *testing.T) {
	job := &runner.Job{Cwd: "src", Program: &runner.File{Path: "main.py"}, Files: []runner.File{{Path: "data"}, {Path: "/etc/../x"}}}
	spec, contents := Stage(job, &ocispec.ImageConfig{WorkingDir: "/app", User: "app"})
	want := &wire.Stage{
		User: "app", Workdir: "/app", Cwd: "/app/src",
		Files: []wire.File{{Path: "/app/data"}, {Path: "/x"}}, Program: &wire.File{Path: "/app/src/main.py"},
	}
	if !reflect.DeepEqual(spec, want) || len(contents) != 3 || contents[2].Path != "main.py" {
		t.Errorf("got %+v and %+v", spec, contents)
	}
	if name := ProgramName(job, "/app/src/main_1.py"); name != "main_1.py" {
		t.Errorf("the program is called %q", name)
	}
}
