//go:build linux

// Package accounts finds a job's user and groups in the /etc/passwd and /etc/group of its cell.
package accounts

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/user"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	// maxTableBytes bounds what is read of each file.
	maxTableBytes = 4 << 20
	// maxGroups is what the kernel lets a process have.
	maxGroups = 65536
)

// User is who a job's processes run as.
type User struct {
	UID, GID uint32
	// Groups starts with GID.
	Groups []uint32
	Home   string
}

// Resolver finds a job's user. Its error is a *wire.Refusal.
type Resolver interface {
	Resolve(spec string) (User, error)
}

// Resolve makes a user that is known already a Resolver. It ignores spec.
func (u User) Resolve(string) (User, error) { return u, nil }

// Self is the Resolver where a job can have no other user than the guest's own.
type Self struct{}

// Resolve ignores spec.
func (Self) Resolve(string) (User, error) {
	gid := uint32(os.Getegid())
	return User{UID: uint32(os.Geteuid()), GID: gid, Groups: []uint32{gid}, Home: "/"}, nil
}

// Tables is the Resolver that has a cell's passwd and group files.
type Tables struct{ passwd, group string }

// Read reads the tables through open. One that cannot be opened counts as empty.
func Read(open func(name string) (*os.File, error)) Tables {
	read := func(name string) string {
		file, err := open(name)
		if err != nil {
			return ""
		}
		defer file.Close()
		table, _ := io.ReadAll(io.LimitReader(file, maxTableBytes))
		return string(table)
	}
	return newTables(read("/etc/passwd"), read("/etc/group"))
}

func newTables(passwd, group string) Tables {
	// The lengths are the longest lines that package user reads.
	return Tables{passwd: wellFormed(passwd, 6, 64<<10), group: wellFormed(group, 4, 1<<20)}
}

// wellFormed returns the lines of a table that have enough fields and a usable id. Package user would
// take any other line, even a comment, for an account with the id 0, and would give up at a long one.
func wellFormed(table string, minFields, maxLength int) string {
	var kept strings.Builder
	for line := range strings.Lines(table) {
		fields := strings.Split(line, ":")
		if len(line) >= maxLength || len(fields) < minFields {
			continue
		}
		if id, err := strconv.ParseUint(fields[2], 10, 32); err == nil && id < wire.IDCount {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// Resolve reads USER[:GROUP] as Docker does. A number needs no entry, and then has the group 0 and the
// home "/". A named group replaces all others.
func (t Tables) Resolve(spec string) (User, error) {
	found, err := t.lookUp(spec)
	if err != nil {
		userName, groupName, _ := strings.Cut(spec, ":")
		if _, err := t.lookUp(userName); err != nil {
			return User{}, unknown("user", userName)
		}
		return User{}, unknown("group", groupName)
	}
	resolved := User{UID: uint32(found.Uid), Home: cmp.Or(found.Home, "/")}
	if found.Gid >= 0 && int64(found.Gid) < wire.IDCount {
		resolved.GID = uint32(found.Gid)
	}
	resolved.Groups = []uint32{resolved.GID}
	for _, gid := range found.Sgids {
		if uint32(gid) != resolved.GID && len(resolved.Groups) < maxGroups {
			resolved.Groups = append(resolved.Groups, uint32(gid))
		}
	}
	return resolved, nil
}

func (t Tables) lookUp(spec string) (*user.ExecUser, error) {
	if strings.Count(spec, ":") > 1 { // package user would ignore the rest
		return nil, user.ErrNoGroupEntries
	}
	return user.GetExecUser(spec, nil, strings.NewReader(t.passwd), strings.NewReader(t.group))
}

func unknown(kind, name string) error {
	reason := "the image has no such " + kind
	if strings.Trim(name, "0123456789") == "" {
		reason = "the greatest id is " + strconv.Itoa(wire.IDCount-1)
	}
	return &wire.Refusal{Subject: wire.SubjectUser, Name: name, Reason: reason}
}
