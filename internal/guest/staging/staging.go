//go:build linux

// Package staging writes a job's files into its cell, as the job's user would own them.
package staging

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

// Job is a job whose files are in place.
type Job struct {
	User accounts.User
	Cwd  string
}

// writer makes files and folders for one user.
type writer struct {
	root     Root
	uid, gid int
}

// Stage writes a job's files, and also returns the path that its program got. If the job is to blame for
// a failure, the error is a *wire.Refusal. Even then Stage consumes all the files' content, so that the
// connection stays usable.
func Stage(root Root, users accounts.Resolver, spec *wire.Stage, content io.Reader) (*Job, string, error) {
	rest := &io.LimitedReader{R: content}
	for _, file := range spec.Files {
		rest.N += file.Size
	}
	if spec.Program != nil {
		rest.N += spec.Program.Size
	}
	job, program, err := writeJob(root, users, spec, rest)
	if _, drainErr := io.Copy(io.Discard, rest); drainErr != nil || rest.N != 0 {
		return nil, "", errors.New("the files' content ended early")
	}
	return job, program, err
}

func writeJob(root Root, users accounts.Resolver, spec *wire.Stage, content io.Reader) (job *Job, program string, err error) {
	user, err := users.Resolve(spec.User)
	if err != nil {
		return nil, "", err
	}
	w := writer{root: root, uid: int(user.UID), gid: int(user.GID)}
	if err := w.makeWorkdir(spec); err != nil {
		return nil, "", refusal(wire.SubjectCwd, spec.Workdir, err)
	}
	if spec.Rules != nil {
		if name, err := w.writeUnderRules(spec.Rules, spec.Files, content); err != nil {
			return nil, "", refusal(wire.SubjectFile, name, err)
		}
	} else {
		for _, file := range spec.Files {
			if err := w.writeFile(file, 0, content); err != nil {
				return nil, "", refusal(wire.SubjectFile, file.Path, err)
			}
		}
	}
	// The dot makes anything but a folder that can be entered an error.
	if err := unix.Stat(spec.Cwd+"/.", new(unix.Stat_t)); err != nil {
		return nil, "", refusal(wire.SubjectCwd, spec.Cwd, err)
	}
	if spec.Program != nil {
		program, err = w.writeProgram(*spec.Program, content)
		if err != nil {
			return nil, "", refusal(wire.SubjectFile, spec.Program.Path, err)
		}
	}
	return &Job{User: user, Cwd: spec.Cwd}, program, nil
}

// refusal blames the job for an error that its paths or sizes can cause. Any
// other error stays the sandbox's own.
func refusal(subject wire.Subject, name string, err error) error {
	if denial, ok := errors.AsType[*pathrule.Denial](err); ok {
		return &wire.Refusal{Subject: subject, Name: name, Reason: denial.Reason, Rule: denial.Rule}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	reason := errno.Error()
	switch errno {
	case unix.EXDEV:
		reason = "files cannot be put in /dev, /proc or /sys"
	case unix.ENOSPC, unix.EFBIG:
		reason = "the job's disk is full"
	case unix.EINVAL, unix.ENXIO:
		reason = "it is not a regular file"
	case unix.ENOENT, unix.ENOTDIR, unix.EISDIR, unix.EEXIST, unix.ELOOP, unix.ENAMETOOLONG, unix.EACCES, unix.EPERM, unix.ETXTBSY:
	default:
		return fmt.Errorf("stage %s: %w", name, err)
	}
	return &wire.Refusal{Subject: subject, Name: name, Reason: reason}
}

func (w writer) makeWorkdir(spec *wire.Stage) error {
	dir, err := w.openDir(spec.Workdir)
	if err != nil {
		return err
	}
	defer wire.CloseAll(dir)
	if !spec.OwnWorkdir {
		return nil
	}
	return unix.Fchown(dir, w.uid, w.gid)
}

// writeProgram tries main.py, then main_1.py, and so on.
func (w writer) writeProgram(file wire.File, content io.Reader) (string, error) {
	extension := path.Ext(file.Path)
	stem := strings.TrimSuffix(file.Path, extension)
	for n := 1; ; n++ {
		if err := unix.Lstat(file.Path, new(unix.Stat_t)); err != nil {
			return file.Path, w.writeFile(file, unix.O_EXCL, content)
		}
		file.Path = fmt.Sprintf("%s_%d%s", stem, n, extension)
	}
}

func (w writer) writeFile(spec wire.File, flags int, content io.Reader) error {
	dir, err := w.openDir(path.Dir(spec.Path))
	if err != nil {
		return err
	}
	wire.CloseAll(dir)
	file, err := openRegular(w.root, spec.Path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|flags)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, content, spec.Size)
	return errors.Join(err, file.Chown(w.uid, w.gid), file.Chmod(os.FileMode(spec.Mode)), file.Close())
}

// openDir opens a folder, and makes for the user any part of it that is missing.
func (w writer) openDir(name string) (int, error) {
	dir, err := w.root.Open(name, unix.O_DIRECTORY)
	if !errors.Is(err, unix.ENOENT) || name == path.Dir(name) {
		return dir, err
	}
	parent, err := w.openDir(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer wire.CloseAll(parent)
	if err := unix.Mkdirat(parent, path.Base(name), 0o755); err != nil {
		return -1, err
	}
	if err := unix.Fchownat(parent, path.Base(name), w.uid, w.gid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return -1, err
	}
	return w.root.Open(name, unix.O_DIRECTORY)
}
