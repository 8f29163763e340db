//go:build linux

package files

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

// maxLinks is how many links in a row the kernel follows.
const maxLinks = 40

// appending keeps the pieces of two appends apart.
var appending sync.Mutex

// write changes nothing, and makes no folder, until all the content has come.
func write(g guard, name string, call *wire.Write, content io.Reader) (node, error) {
	full, nearest, err := g.locate(name, true, locateTarget)
	if err == nil {
		err = g.put(full, pathrule.File{Mode: *cmp.Or(call.Mode, new(uint32))})
	}
	if err != nil {
		return node{}, err
	}
	old, err := lookUp(full, ".", false)
	exists := err == nil
	if exists {
		err = cmp.Or(old.mustBeRegular(), unix.Faccessat2(unix.AT_FDCWD, full, unix.W_OK, unix.AT_EACCESS))
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return node{}, err
	}
	buffer := make([]byte, bufferBytes)
	if call.Append {
		err = appendTo(g, full, nearest, content, buffer)
	} else {
		mode := uint32(0o644)
		if exists {
			mode = old.Mode
		}
		err = spool(nearest, content, buffer, func(file *os.File) error {
			if exists {
				_ = file.Chown(int(old.UID), int(old.GID)) // only root can give a file away
			}
			if err := os.MkdirAll(path.Dir(full), 0o755); err != nil {
				return err
			}
			return install(g, file, *cmp.Or(call.Mode, &mode), full)
		})
	}
	if err != nil {
		return node{}, err
	}
	return lookUp(full, ".", false)
}

// locateTarget follows a link at name, even one that leads to nothing yet.
func locateTarget(name string) (full, nearest string, err error) {
	for range maxLinks {
		full, nearest, err = locate(name)
		if err != nil {
			return "", "", err
		}
		var notLink error
		name, notLink = os.Readlink(full)
		if notLink != nil {
			return full, nearest, nil //nolint:nilerr // whatever else is wrong shows when it is used
		}
		if !path.IsAbs(name) {
			name = path.Join(path.Dir(full), name)
		}
	}
	return "", "", unix.ELOOP
}

func unfinishedName(dir string) string {
	return path.Join(dir, fmt.Sprintf("%s%016x", unfinishedPrefix, rand.Uint64()))
}

// spool puts all of content in a file in dir, which is gone after use unless that moves it.
func spool(dir string, content io.Reader, buffer []byte, use func(*os.File) error) error {
	file, err := os.OpenFile(unfinishedName(dir), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := fill(file, content, buffer); err != nil {
		return err
	}
	return use(file)
}

// install closes the file first, as a program that is open for writing cannot be run.
func install(g guard, file *os.File, mode uint32, full string) error {
	if err := cmp.Or(file.Chmod(os.FileMode(mode&0o777)), file.Close()); err != nil {
		return err
	}
	return g.replace(file.Name(), full)
}

// appendTo holds short content in memory, so the folder need not be writable.
func appendTo(g guard, full, nearest string, content io.Reader, buffer []byte) error {
	add := func(all io.Reader) error {
		if err := os.MkdirAll(path.Dir(full), 0o755); err != nil {
			return err
		}
		appending.Lock()
		defer appending.Unlock()
		flags := os.O_WRONLY | os.O_APPEND | os.O_CREATE
		if g.exclusive() {
			flags |= os.O_EXCL
		}
		arranging.RLock()
		file, old, err := openRegular(full, flags)
		arranging.RUnlock()
		if err != nil {
			return err
		}
		defer file.Close()
		err = fill(file, all, buffer)
		if err != nil {
			_ = file.Truncate(old.Size) // the first failure says more
		}
		return err
	}
	start, err := io.ReadAll(io.LimitReader(content, bufferBytes))
	if err != nil {
		return err
	}
	if len(start) < bufferBytes {
		return add(bytes.NewReader(start))
	}
	return spool(nearest, io.MultiReader(bytes.NewReader(start), content), buffer, func(file *os.File) error {
		return add(io.NewSectionReader(file, 0, math.MaxInt64))
	})
}
