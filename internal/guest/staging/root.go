//go:build linux

package staging

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/wire"
)

// Root is the root file system of a cell, as the calling thread sees it.
type Root interface {
	// Open follows links as the job would, but returns nothing that is off that file system. The
	// thread is privileged, and must not be led into /proc or /dev. A new file has the mode 0600.
	Open(name string, flags int) (fd int, err error)
	// Accounts returns the cell's users and groups as they are now.
	Accounts() accounts.Resolver
}

// ReadAccounts reads the passwd and group files of a cell.
func ReadAccounts(root Root) accounts.Tables {
	return accounts.Read(func(name string) (*os.File, error) { return openRegular(root, name, unix.O_RDONLY) })
}

func openRegular(root Root, name string, flags int) (*os.File, error) {
	fd, err := root.Open(name, flags)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = unix.EINVAL
	}
	if err != nil {
		wire.CloseAll(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
