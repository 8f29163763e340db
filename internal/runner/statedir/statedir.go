//go:build linux

// Package statedir owns the layout of the folder in which a worker keeps its sandboxes, its sessions
// and its copy of the guest. The layout must stay the same across releases, because sessions outlive
// an upgrade.
package statedir

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/hostfs"
)

// Dir is the absolute path of the folder. No two workers may share one.
type Dir string

// Create makes the folder, if it is missing.
func (d Dir) Create() error { return os.MkdirAll(d.Sandbox(""), 0o700) }

// Path returns the folder itself. Scratch disks and large inputs are files without a name in it.
func (d Dir) Path() string { return string(d) }

// Sandbox returns the folder that a sandbox shares with its guest. It is the first part of a sandbox
// to be made, and the last to be removed.
func (d Dir) Sandbox(id string) string { return filepath.Join(d.Path(), "sandboxes", id) }

// Socket returns where a sandbox's guest listens.
func (d Dir) Socket(id string) string { return filepath.Join(d.Sandbox(id), wire.SocketName) }

// Session returns the folder of a sandbox that has become a session. The guest cannot reach it.
func (d Dir) Session(id string) string { return filepath.Join(d.Path(), "sessions", id) }

// NamedFolder returns where the runtime process keeps the files of a session, whichever sandbox has it.
func (d Dir) NamedFolder(ref string) string {
	sum := sha256.Sum256([]byte(ref))
	return filepath.Join(d.Path(), "folders", hex.EncodeToString(sum[:12]))
}

// IsSession reports whether a sandbox has become a session.
func (d Dir) IsSession(id string) bool {
	_, err := os.Stat(d.Session(id))
	return err == nil
}

// SandboxIDs returns the set of sandboxes that have a folder, including those of sessions.
func (d Dir) SandboxIDs() (map[string]bool, error) {
	entries, err := os.ReadDir(d.Sandbox(""))
	ids := map[string]bool{}
	for _, entry := range entries {
		ids[entry.Name()] = true
	}
	return ids, err
}

// SessionIDs returns the sandboxes that have become sessions.
func (d Dir) SessionIDs() (ids []string) {
	entries, _ := os.ReadDir(d.Session("")) // the folder is made with the first session
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// GuestLog returns the last that a sandbox's guest has written, worded as the end of an error
// message. It is empty if the guest has written nothing.
func (d Dir) GuestLog(id string) string {
	log := hostfs.Tail(filepath.Join(d.Sandbox(id), wire.LogName))
	if log == "" {
		return ""
	}
	return fmt.Sprintf("; the guest wrote %q", log)
}

var sandboxID = regexp.MustCompile(`^[0-9A-Za-z]{16}$`)

// NewID returns the id of a new sandbox.
func NewID() string { return api.NewID()[:16] }

// IsID reports whether NewID could have returned a name. That tells a sandbox's snapshot from that
// of an image which is being unpacked.
func IsID(name string) bool { return sandboxID.MatchString(name) }
