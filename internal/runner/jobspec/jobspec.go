//go:build linux

// Package jobspec combines a job with its image's settings and sandq's defaults, into the user,
// folders, variables and files that a guest is asked for.
package jobspec

import (
	"cmp"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

const (
	defaultWorkdir = "/work"
	// DefaultPath is the PATH of a job whose image sets none.
	DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// threadCountVariables size the thread pools of common libraries, which would otherwise start one
// thread for each of the host's cores.
var threadCountVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
	"NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT",
}

// Stage returns the request that stages a job, and the files whose content follows that request.
func Stage(job *runner.Job, image *ocispec.ImageConfig) (*wire.Stage, []runner.File) {
	spec, contents := Files(job, image)
	if program := job.Program; program != nil {
		spec.Program = &wire.File{Path: Resolve(spec.Cwd, program.Path), Mode: program.Mode, Size: program.Size}
		contents = append(contents, *program)
	}
	return spec, contents
}

// Files is Stage without the job's program, which a later step has from the first.
func Files(job *runner.Job, image *ocispec.ImageConfig) (*wire.Stage, []runner.File) {
	spec := &wire.Stage{User: User(job, image)}
	spec.Workdir, spec.OwnWorkdir = Workdir(job, image)
	spec.Cwd = Resolve(spec.Workdir, job.Cwd)
	spec.Rules = job.Paths.In(spec.Workdir)
	contents := make([]runner.File, 0, len(job.Files)+1)
	for _, file := range job.Files {
		spec.Files = append(spec.Files, wire.File{Path: Resolve(spec.Workdir, file.Path), Mode: file.Mode, Size: file.Size})
		contents = append(contents, file)
	}
	return spec, contents
}

// Workdir returns the job's working folder, and whether that is sandq's own.
func Workdir(job *runner.Job, image *ocispec.ImageConfig) (dir string, own bool) {
	dir = Resolve("/", cmp.Or(job.Workdir, image.WorkingDir, defaultWorkdir))
	return dir, dir == defaultWorkdir
}

// User returns the job's user, as USER[:GROUP].
func User(job *runner.Job, image *ocispec.ImageConfig) string { return cmp.Or(job.User, image.User) }

// ProgramName returns the name that the job's command gets for its program, which the guest saved
// at the absolute path written. The name is relative if the job's own was.
func ProgramName(job *runner.Job, written string) string {
	if job.Program != nil && !path.IsAbs(job.Program.Path) {
		return path.Join(path.Dir(job.Program.Path), path.Base(written))
	}
	return written
}

// Env lays the job's variables over the image's, and those over sandq's defaults.
func Env(job *runner.Job, image *ocispec.ImageConfig) []string {
	env := map[string]string{"PATH": DefaultPath, "HOSTNAME": runner.Hostname}
	if !job.Buffered {
		// Python would hold back its output, and lose it to a timeout.
		env["PYTHONUNBUFFERED"] = "1"
	}
	threads := strconv.Itoa(int(math.Ceil(job.Limits.CPUs)))
	for _, name := range threadCountVariables {
		env[name] = threads
	}
	for _, pair := range image.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	maps.Copy(env, job.Env)
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// StackBytes returns the job's stack limit, within half of this machine's memory. The C library maps
// that much for each thread too, and Linux refuses any one mapping that is larger than its memory.
func StackBytes(job *runner.Job) uint64 {
	return min(uint64(job.Limits.Stack())<<20, machineMemory()/2)
}

var machineMemory = sync.OnceValue(func() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad address
	return info.Totalram * uint64(info.Unit)
})

// Resolve returns the clean, absolute form of a path that may be relative to base.
func Resolve(base, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(base, name)
}
