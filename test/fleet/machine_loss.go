//go:build linux

package fleet

import (
	"os"
	"os/exec"
)

// LoseMachine kills the worker, and removes its sandboxes, its images and its folder. Its next
// start is that of a new machine with the same id. containerd must be serving.
func (w *Worker) LoseMachine() {
	f := w.fleet
	f.t.Helper()
	w.Kill()
	if _, err := os.Stat(w.Dir); os.IsNotExist(err) { // it has not started since its last loss
		return
	}
	cmd := exec.CommandContext(f.Context(), f.program(module+"cmd/worker", f.cfg.WorkerTags), append([]string{"--remove-leftovers"}, w.Flags...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + f.dir}
	if output, err := cmd.CombinedOutput(); err != nil {
		f.t.Fatalf("remove what %s has left: %v\n%s", w, err, output)
	}
	f.must(os.RemoveAll(w.Dir))
}
