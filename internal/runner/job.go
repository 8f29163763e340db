//go:build linux

package runner

import (
	"cmp"
	"context"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/pathrule"
)

const (
	defaultWorkdir = "/work"
	defaultPath    = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// threadCountVariables size the thread pools of common libraries, which would
// otherwise start one thread for each of the host's cores.
var threadCountVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
	"NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT",
}

// Job is one command for a sandbox. Its fields have been validated, and all its
// limits but CPUTimeS are set.
type Job struct {
	// Command returns the argv, given the name that Program got.
	Command func(program string) []string
	// Fallback replaces the command's first word if that is not found.
	Fallback string
	// Program's path is relative to the job's cwd. It never replaces a file.
	Program *File
	// Snapshot, unless nil, has files of a session to start from.
	Snapshot *File
	Files    []File
	// Paths, unless nil, say where Files may go.
	Paths *pathrule.Rules
	Env   map[string]string
	// User and Workdir replace the image's. Cwd is relative to the working folder.
	User, Workdir, Cwd string
	Limits             api.Limits
	// Buffered says that nobody watches the output live, so the program may buffer it.
	Buffered bool
	// Warm may be nil.
	Warm *Warm

	// These are for a session's job. Python replaces Command and Program.
	Background bool
	Terminal   *api.Terminal
	Python     *Python
}

// Python is code for a session's interpreter.
type Python struct {
	// Interpreter is the command that starts one, without any file to run.
	Interpreter []string
	Code        []byte
}

// File is an input file.
type File struct {
	Path string
	Mode uint32
	Size int64
	Open func(context.Context) (io.ReadCloser, error)
}

// workdir returns the working folder, and whether it is sandq's own.
func (j *Job) workdir(image *Image) (string, bool) {
	dir := resolve("/", cmp.Or(j.Workdir, image.config.WorkingDir, defaultWorkdir))
	return dir, dir == defaultWorkdir
}

func (j *Job) user(image *Image) string { return cmp.Or(j.User, image.config.User) }

// programName turns the path that the guest gave the program into the job's own form of it.
func (j *Job) programName(written string) string {
	if j.Program != nil && !path.IsAbs(j.Program.Path) {
		return path.Join(path.Dir(j.Program.Path), path.Base(written))
	}
	return written
}

// environment lays the job's variables over the image's, and those over defaults.
func (j *Job) environment(image *Image) []string {
	env := map[string]string{"PATH": defaultPath, "HOSTNAME": hostname}
	if !j.Buffered {
		// Python would hold back its output, and lose it to a timeout.
		env["PYTHONUNBUFFERED"] = "1"
	}
	threads := strconv.Itoa(int(math.Ceil(j.Limits.CPUs)))
	for _, name := range threadCountVariables {
		env[name] = threads
	}
	for _, pair := range image.config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	maps.Copy(env, j.Env)
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// stackBytes returns the job's stack limit, within half of this machine's memory.
// The C library maps that much for each thread too, and Linux refuses any one
// mapping that is larger than its memory.
func (j *Job) stackBytes() uint64 { return min(uint64(j.Limits.Stack())<<20, machineMemory()/2) }

var machineMemory = sync.OnceValue(func() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad address
	return info.Totalram * uint64(info.Unit)
})

func resolve(base, p string) string {
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(base, p)
}
