//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	continuity "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/herd"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// privateTemp starts a language's word or variable that names a file in the job's TMPDIR.
const privateTemp = wire.Home + "/tmp/"

// cellDir is all that a cell is with the runtime process: a working folder, a home and a TMPDIR.
func (r *Machine) cellDir(id string) string { return filepath.Join(r.sandboxDir(id), "cell") }

// renewFolder keeps the guest, which has no process left below it.
func (s *Sandbox) renewFolder(ctx context.Context, laterStep bool) error {
	dir := s.runner.cellDir(s.id)
	base := dir + "-base"
	var err error
	switch {
	case !laterStep:
		err = errors.Join(removeTree(base), removeTree(dir))
	case s.plain.based:
		err = removeTree(dir)
	default:
		unlock(dir)
		err = unlessAbsent(os.Rename(dir, base))
	}
	if info, absent := os.Lstat(base); err == nil && absent == nil && info.IsDir() {
		err = continuity.CopyDir(dir, base, continuity.WithAllowXAttrErrors())
	} else if err == nil {
		err = errors.Join(os.MkdirAll(dir+"/work", 0o700), os.Mkdir(dir+"/home", 0o700), os.Mkdir(dir+"/tmp", 0o700))
	}
	if err != nil || s.plain.cell != nil {
		return err
	}
	return s.spawnGuest(ctx, dir)
}

func (s *Sandbox) spawnGuest(ctx context.Context, dir string) error {
	// Jobs get nothing of the worker's environment, which has its secrets, but where to find programs.
	host, _ := os.Hostname()
	s.image = new(runner.Image)
	s.image.Config.WorkingDir = dir + "/work"
	s.image.Config.Env = []string{"PATH=" + cmp.Or(os.Getenv("PATH"), defaultPath), "HOME=" + dir + "/home", "TMPDIR=" + dir + "/tmp", "HOSTNAME=" + host}

	guest := exec.Command(s.runner.guestPath(), wire.ModeProcess, s.id)
	guest.Dir, guest.Env, guest.SysProcAttr = s.runner.sandboxDir(s.id), []string{"GOMAXPROCS=2"}, &unix.SysProcAttr{Setsid: true}
	if err := guest.Start(); err != nil {
		return fmt.Errorf("start the guest: %w", err)
	}
	_ = herd.Of(s.id).Put(guest.Process.Pid) // else the guest says why not
	_ = guest.Process.Release()              // endProcesses reaps it
	return s.openPlain(ctx)
}

// endProcesses kills the guest of a sandbox and all that it has started, also if it has died.
func endProcesses(ctx context.Context, id string) error {
	proc, err := herd.Open()
	if err != nil {
		return err
	}
	defer proc.Close()
	for brand := herd.Of(id); ; time.Sleep(2 * time.Millisecond) {
		all, err := proc.List()
		if err != nil {
			return err
		}
		left := 0
		for _, p := range all {
			if p.Brand.Sandbox() != brand {
				continue
			}
			if p.Parent == os.Getpid() {
				left++
				if reaped, _ := unix.Wait4(p.PID, nil, unix.WNOHANG, nil); reaped == p.PID {
					continue
				}
			}
			for _, victim := range append(herd.Below(p.PID, all), p) {
				if !victim.Ended && unix.Kill(victim.PID, unix.SIGKILL) == nil {
					left++
				}
			}
		}
		if left == 0 || ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// removeTree also removes what a job has made read-only, as Go does with its module cache.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	unlock(dir)
	return os.RemoveAll(dir)
}

// unlock lets the owner read all that is in a folder, and change its folders. It follows no link.
func unlock(dir string) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, failure error) error {
		if failure == nil {
			needed := map[fs.FileMode]fs.FileMode{fs.ModeDir: 0o700, 0: 0o400}[entry.Type()]
			if info, err := entry.Info(); err == nil && info.Mode()&needed != needed {
				_ = os.Chmod(name, info.Mode()|needed) // else its next use fails
			}
		}
		return nil
	})
}

// localize fits a job to the runtime process. Any other has it as it is.
func (s *Session) localize(job *runner.Job) (*runner.Job, error) {
	if s.file.Runtime != api.RuntimeProcess {
		return job, nil
	}
	if job.User != "" {
		return nil, lacks(api.RuntimeProcess, "another user").At("user")
	}
	for _, file := range job.Files {
		if !filepath.IsLocal(file.Path) {
			return nil, lacks(api.RuntimeProcess, "files outside the working folder, such as "+api.Quote(file.Path)).At("files")
		}
	}
	dir, local := s.runner.cellDir(s.id), *job
	move := func(word string) string {
		if name, ok := strings.CutPrefix(word, privateTemp); ok {
			return dir + "/tmp/" + name
		}
		return word
	}
	if job.Program != nil && filepath.IsAbs(job.Program.Path) {
		local.Program = new(*job.Program)
		local.Program.Path = filepath.Join(dir, job.Program.Path)
	}
	local.Workdir, local.Env = "", maps.Clone(job.Env)
	for name, value := range job.Env {
		local.Env[name] = move(value)
	}
	local.Command = func(program string) []string {
		argv := slices.Clone(job.Command(program))
		for i := range argv {
			argv[i] = move(argv[i])
		}
		return argv
	}
	return &local, nil
}
