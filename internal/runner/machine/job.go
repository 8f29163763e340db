//go:build linux

package machine

import (
	"cmp"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/runner"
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

// workdir returns the working folder, and whether it is sandq's own.
func jobWorkdir(j *runner.Job, image *runner.Image) (string, bool) {
	dir := resolve("/", cmp.Or(j.Workdir, image.Config.WorkingDir, defaultWorkdir))
	return dir, dir == defaultWorkdir
}

func jobUser(j *runner.Job, image *runner.Image) string { return cmp.Or(j.User, image.Config.User) }

// programName turns the path that the guest gave the program into the job's own form of it.
func programName(j *runner.Job, written string) string {
	if j.Program != nil && !path.IsAbs(j.Program.Path) {
		return path.Join(path.Dir(j.Program.Path), path.Base(written))
	}
	return written
}

// environment lays the job's variables over the image's, and those over defaults.
func environment(j *runner.Job, image *runner.Image) []string {
	env := map[string]string{"PATH": defaultPath, "HOSTNAME": hostname}
	if !j.Buffered {
		// Python would hold back its output, and lose it to a timeout.
		env["PYTHONUNBUFFERED"] = "1"
	}
	threads := strconv.Itoa(int(math.Ceil(j.Limits.CPUs)))
	for _, name := range threadCountVariables {
		env[name] = threads
	}
	for _, pair := range image.Config.Env {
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
func stackBytes(j *runner.Job) uint64 { return min(uint64(j.Limits.Stack())<<20, machineMemory()/2) }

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
