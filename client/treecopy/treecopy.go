// Package treecopy copies a file or a folder into, out of or between sessions.
// It is the engine of "sandq cp".
//
// It does not trust what a session sends. On this machine nothing is saved outside
// the destination or through a link, no link that is made can lead out of it, and
// names that some file systems take for one do not overwrite each other. Each file
// arrives whole, or is left as it was.
package treecopy

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"path/filepath"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// Place is a path in a session, or on this machine if Session is empty. A relative
// path starts at the working folder, and an empty one is that folder.
type Place struct{ Session, Path string }

// String returns SESSION:PATH, or the path alone for this machine.
func (p Place) String() string {
	if p.Session == "" {
		return filepath.FromSlash(p.Path)
	}
	return p.Session + ":" + p.Path
}

// normalized returns the place with a path that has slashes and is not empty.
func (p Place) normalized() Place {
	if p.Session == "" {
		p.Path = filepath.ToSlash(p.Path)
	}
	p.Path = cmp.Or(p.Path, "./")
	return p
}

// child returns the place of an entry of a folder. A name that escapes is not
// cleaned, so that a report shows it as it was sent.
func (p Place) child(name string) Place {
	if escapes(name) {
		return Place{p.Session, p.Path + "/" + name}
	}
	return Place{p.Session, path.Join(p.Path, name)}
}

// Options are the settings of a copy. The zero value copies everything.
type Options struct {
	// Exclude is a glob of what to leave out, such as "{.git,*.pyc}".
	Exclude string
	// OnPath, if set, hears of each path as it is at the destination, with a nil
	// cause if it was saved. Its calls do not overlap, and end before Copy returns.
	OnPath func(at Place, cause *api.Error)
}

// Copy copies a file or a folder. At least one of the two places must be in a session.
// If to is a folder or ends in "/", the copy goes inside it. If from ends in "/.",
// what the folder has is copied, and not the folder itself.
//
// A path that fails does not stop the others. Copy then returns an [*IncompleteError].
func Copy(ctx context.Context, c *client.Client, from, to Place, options Options) error {
	if from.Session == "" && to.Session == "" {
		return errors.New("treecopy: neither place is in a session")
	}
	if options.Exclude != "" {
		if refusal := api.ValidateGlob("exclude", options.Exclude); refusal != nil {
			return refusal
		}
	}
	from, to = from.normalized(), to.normalized()
	folder, fileName, err := planCopy(ctx, c, from, to)
	if err != nil {
		return err
	}

	var saved, failed int
	outcome := func(name string, cause *api.Error) {
		if cause == nil {
			saved++
		} else {
			failed++
		}
		if options.OnPath != nil {
			options.OnPath(folder.child(name), cause)
		}
	}
	source := func(put putEntry) error {
		putRenamed := func(header *tar.Header, content io.Reader) error {
			header.Name = cmp.Or(fileName, header.Name)
			return put(header, content)
		}
		fail := func(name string, cause *api.Error) { outcome(cmp.Or(fileName, name), cause) }
		if from.Session == "" {
			return readLocal(from.String(), options.Exclude, putRenamed, fail)
		}
		return readSession(ctx, c.Files(from.Session), from.Path, options.Exclude, putRenamed, fail)
	}
	if folder.Session == "" {
		err = saveLocal(folder.String(), source, outcome)
	} else {
		err = saveInSession(ctx, c.Files(folder.Session), folder.Path, source, outcome)
	}
	if err == nil && failed > 0 {
		return &IncompleteError{Saved: saved, Failed: failed}
	}
	return err
}

// putEntry takes one entry of a tree. Its error ends the copy.
type putEntry func(header *tar.Header, content io.Reader) error

// treeSource gives each entry of a tree to put, a folder before what it has.
type treeSource func(put putEntry) error

// outcomeFunc hears what became of an entry: cause is nil if it was saved.
type outcomeFunc func(name string, cause *api.Error)
