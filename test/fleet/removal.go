//go:build linux

package fleet

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
)

// removalTime is how long before go test's timeout a fleet is removed.
const removalTime = 15 * time.Second

var keepLogs = flag.String("fleet.logs", "", "a folder in which to keep the whole logs of each fleet")

// guard sees to it that the fleet is removed, whether its test passes, fails,
// times out or is interrupted. Sandboxes would outlive this process.
func (f *Fleet) guard() {
	remove := sync.OnceFunc(f.remove)
	ended, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	cancel := func() {}
	if t, ok := f.t.(interface{ Deadline() (time.Time, bool) }); ok {
		if deadline, ok := t.Deadline(); ok {
			ended, cancel = context.WithDeadline(ended, deadline.Add(-removalTime))
		}
	}
	disarm := context.AfterFunc(ended, func() {
		defer stop() // a second signal ends the process
		f.t.Errorf("removing the fleet early: %v", context.Cause(ended))
		remove()
	})
	f.t.Cleanup(func() {
		disarm()
		remove()
		cancel()
		stop()
	})
}

func (f *Fleet) onClose(undo func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.undo = append(f.undo, undo)
}

func (f *Fleet) remove() {
	for _, p := range f.Processes() {
		if p != f.Containerd {
			p.retire()
		}
	}
	f.reviewLogs()
	f.mu.Lock()
	undo := f.undo
	f.mu.Unlock()
	for _, step := range slices.Backward(undo) {
		step()
	}
	if f.Containerd != nil {
		f.Containerd.retire()
		f.report(f.containerd.RemoveState())
	}
	for _, point := range slices.Backward(mounts(f.dir + "/")) {
		f.report(syscall.Unmount(point, syscall.MNT_DETACH))
	}
	f.report(os.RemoveAll(f.dir))
}

// reviewLogs fails the test if a daemon crashed, and shows a failed test how each log ends.
func (f *Fleet) reviewLogs() {
	for _, p := range f.Processes() {
		log := p.Log()
		for _, sign := range []string{"\npanic: ", "\nfatal error: ", "WARNING: DATA RACE"} {
			if at := strings.Index(log, sign); at >= 0 {
				f.t.Errorf("%s crashed: %.4000s", p, log[at:])
			}
		}
		if *keepLogs != "" {
			dir := filepath.Join(*keepLogs, f.t.Name())
			f.report(os.MkdirAll(dir, 0o755))
			f.report(os.WriteFile(filepath.Join(dir, p.name+".log"), []byte(log), 0o600))
		}
	}
	if f.t.Failed() {
		for _, p := range f.Processes() {
			lines, most := slices.Collect(strings.Lines(p.Log())), 15
			if p == f.Redis || p == f.NATS || p == f.Containerd {
				most = 2
			}
			f.t.Logf("the log of %s ends with:\n%s", p, strings.Join(lines[max(len(lines)-most, 0):], ""))
		}
	}
}

// reclaim removes what a dead worker has left, as its next start would.
func (f *Fleet) reclaim(w *Worker, guest string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	f.Containerd.Thaw()
	if !f.Containerd.Running() {
		started, err := f.Containerd.launch()
		f.report(err)
		if err != nil {
			return
		}
		f.Containerd.mu.Lock()
		f.Containerd.current = started
		f.Containerd.mu.Unlock()
	}
	// A folder of its own serves even if the worker's disk is full.
	r, err := machine.Open(ctx, machine.Config{
		Socket: f.containerd.Socket(), Snapshotter: runner.DefaultSnapshotter, Namespace: w.namespace(), Dir: f.path("reclaim"), Guest: guest,
	})
	if err == nil {
		err = r.Close(ctx)
	}
	f.report(err)
	for _, pid := range shims(w.namespace()) {
		kill(pid)
	}
}

func (f *Fleet) report(err error) {
	if err != nil {
		f.t.Errorf("remove the fleet: %v", err)
	}
}

func kill(pid int) { _ = syscall.Kill(pid, syscall.SIGKILL) }
