//go:build linux

package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/proctag"
	"github.com/sandq/sandq/internal/guest/wire"
)

// startGuest starts the guest of a sandbox in dir. It outlives this process, and needs a killSandbox.
func startGuest(program, dir, id string) error {
	guest := exec.Command(program, wire.ModeProcess, id)
	guest.Dir = dir
	guest.Env = []string{"GOMAXPROCS=2"}
	guest.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	if err := guest.Start(); err != nil {
		return fmt.Errorf("start the guest: %w", err)
	}
	_ = proctag.ForSandbox(id).Apply(guest.Process.Pid) // if this fails, the guest says why
	_ = guest.Process.Release()                         // killSandbox reaps it
	return nil
}

// killSandbox kills the guest of a sandbox and all that it has started, also if the guest has died.
func killSandbox(ctx context.Context, id string) error {
	proc, err := proctag.Open()
	if err != nil {
		return err
	}
	defer proc.Close()
	for {
		all, err := proc.List()
		if err != nil {
			return err
		}
		if !killTagged(proctag.ForSandbox(id), all) || ctx.Err() != nil {
			return ctx.Err()
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// killTagged kills the processes that have a sandbox's tag and their descendants, and reaps those that
// are children of this process. It reports whether it found anything to do.
func killTagged(sandbox proctag.Tag, all []proctag.Process) (found bool) {
	for _, p := range all {
		if p.Tag.Sandbox() != sandbox {
			continue
		}
		if p.Parent == os.Getpid() {
			found = true
			if reaped, _ := unix.Wait4(p.PID, nil, unix.WNOHANG, nil); reaped == p.PID {
				continue
			}
		}
		for _, victim := range append(proctag.Descendants(p.PID, all), p) {
			if !victim.Ended && unix.Kill(victim.PID, unix.SIGKILL) == nil {
				found = true
			}
		}
	}
	return found
}
