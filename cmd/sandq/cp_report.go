package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/sandq/sandq/api"
)

// outcomeFunc hears what became of an entry: cause is nil if it was saved.
type outcomeFunc func(name string, cause *api.Error)

// copyReport prints each path of a copy, as it is at the destination.
type copyReport struct {
	out           *console
	asJSON, quiet bool
	folder        place
	saved, failed int
	err           error
}

func (r *copyReport) add(name string, cause *api.Error) {
	at := r.folder
	if at.path = path.Join(at.path, name); escapes(name) {
		at.path = r.folder.path + "/" + name
	}
	if cause == nil {
		r.saved++
	} else {
		r.failed++
	}
	switch {
	case cause == nil && r.quiet:
	case r.asJSON:
		r.err = cmp.Or(r.err, r.out.json(api.FileFailure{FilePath: api.NewFilePath(at.String()), Error: cause}))
	case cause != nil:
		r.out.note("failed %s: %s (%s)", at, cause.Message, cause.Code)
	default:
		_, err := fmt.Fprintln(r.out.stdout, "saved", printable(at.String()))
		r.err = cmp.Or(r.err, err)
	}
}

func (r *copyReport) conclude() error {
	if r.failed > 0 {
		return fmt.Errorf("%s failed, and %d saved", plural(r.failed, "path"), r.saved)
	}
	return r.err
}

// localFailure gives a failure on this machine the code that it would have in a session.
func localFailure(name string, err error) *api.Error {
	if known, ok := errors.AsType[*api.Error](err); ok || err == nil {
		return known
	}
	code := api.CodeFileUnreadable
	switch {
	case errors.Is(err, fs.ErrNotExist):
		code = api.CodeFileNotFound
	case errors.Is(err, fs.ErrPermission):
		code = api.CodePermissionDenied
	case errors.Is(err, syscall.ENOSPC):
		code = api.CodeDiskFull
	case errors.Is(err, syscall.EISDIR):
		code = api.CodeIsADirectory
	case errors.Is(err, syscall.ENOTDIR):
		code = api.CodeNotADirectory
	}
	// Their paths may be those of temporary files.
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	} else if e, ok := errors.AsType[*os.LinkError](err); ok {
		err = e.Err
	}
	return api.NewError(code, "%s: %v", api.Quote(name), err).Suggest("Check the path on this machine.")
}
