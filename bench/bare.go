//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
)

// archive returns the tarball of a built-in template's image, which the dispatcher uses too.
func (b *bench) archive(ctx context.Context, t template.Template) (string, error) {
	return image.Build(ctx, t.Source.Packages, image.DefaultCacheDir(), b.log)
}

// bare is the baseline of no sandbox: plain processes, in a chroot only so that
// they have the very toolchain of a template's image.
type bare struct {
	root string
}

func (b *bench) openBare(ctx context.Context, t template.Template) (*bare, error) {
	path, err := b.archive(ctx, t)
	if err != nil {
		return nil, err
	}
	img, err := tarball.ImageFromPath(path, nil)
	if err != nil {
		return nil, err
	}
	layers, err := img.Layers()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(b.work, "bare-"+t.Name)
	if err := os.Mkdir(root, 0o755); err != nil {
		return nil, err
	}
	for _, layer := range layers {
		files, err := layer.Uncompressed()
		if err != nil {
			return nil, err
		}
		_, err = archive.Apply(ctx, root, files)
		if err := errors.Join(err, files.Close()); err != nil {
			return nil, err
		}
	}
	proc := filepath.Join(root, "proc") // Java finds its libraries through it
	if err := syscall.Mount("proc", proc, "proc", syscall.MS_RDONLY, ""); err != nil {
		return nil, fmt.Errorf("mount %s: %w", proc, err)
	}
	b.onEnd(func() error { return syscall.Unmount(proc, syscall.MNT_DETACH) })
	return &bare{root: root}, nil
}

// save writes a program into a new folder, and returns that as the processes see it.
func (r *bare) save(name, code string) (string, error) {
	dir, err := os.MkdirTemp(filepath.Join(r.root, "tmp"), "")
	if err != nil {
		return "", err
	}
	return dir[len(r.root):], os.WriteFile(filepath.Join(dir, name), []byte(code), 0o644)
}

// outcome is what a program did, with or without a sandbox.
type outcome struct {
	succeeded bool
	output    string
	// cpu is known only without a sandbox.
	cpu time.Duration
}

// run runs a command whose first word is a path, absolute or from dir.
func (r *bare) run(ctx context.Context, dir string, argv ...string) (outcome, error) {
	limited, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	var output bytes.Buffer
	cmd := exec.CommandContext(limited, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=/root", "LANG=C.UTF-8"}
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: r.root, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if _, ended := errors.AsType[*exec.ExitError](err); err != nil && !ended {
		return outcome{}, err
	}
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return outcome{succeeded: err == nil, output: output.String(), cpu: cpu}, ctx.Err()
}
