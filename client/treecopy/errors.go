package treecopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/sandq/sandq/api"
)

// IncompleteError means that a copy ran to its end, but some paths failed.
// Options.OnPath hears which, and why.
type IncompleteError struct{ Saved, Failed int }

func (e *IncompleteError) Error() string {
	if e.Failed == 1 {
		return fmt.Sprintf("1 path failed, and %d saved", e.Saved)
	}
	return fmt.Sprintf("%d paths failed, and %d saved", e.Failed, e.Saved)
}

// SpecialFileError means that the source or the destination is a device, a pipe or
// a socket. Nothing was copied.
type SpecialFileError struct {
	Place    Place
	IsSource bool
}

func (e *SpecialFileError) Error() string {
	return fmt.Sprintf("%s is neither a file nor a folder", e.Place)
}

// localError gives a failure on this machine the code that it would have in a session.
func localError(name string, err error) *api.Error {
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

func notRegularError(name string) *api.Error {
	return api.NewError(api.CodeNotARegularFile, "%s: it is not a regular file", api.Quote(name))
}

func unsafePathError(name, why string) *api.Error {
	return api.NewError(api.CodeUnsafePath, "%s: %s", api.Quote(name), why)
}

func collisionError(name, other string) error {
	return api.NewError(api.CodeFileExists, "%s collides with %s of the same copy", api.Quote(name), api.Quote(other)).
		Suggest("Rename one of the two, or copy it by itself.")
}
