//go:build linux

// Package hostids owns the mapping from a sandbox's user and group ids to the host's.
package hostids

import (
	"math/rand/v2"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Ranges of the host's ids. The first is above those of /etc/subuid and below systemd's last. The
// others are above 2^31, where systemd gives out none.
const (
	// Root is the host's id for a sandbox's root. Cached images depend on it, and on lowIDs.
	Root     = 1_900_000_000
	lowIDs   = 1 << 24
	hostHigh = 1 << 31
	// topIDs are the small negative numbers that NFS and macOS use for "nobody".
	topIDs  = 1<<16 - 1
	hostTop = hostHigh + wire.IDCount - lowIDs
	// Sandboxes' user namespaces belong to the ownerIDs users from firstOwner, who exist in no sandbox.
	firstOwner = hostTop + topIDs
	ownerIDs   = 1 << 23
)

const nobody = 65534

// Mappings has every user and group id of a sandbox.
var Mappings = []specs.LinuxIDMapping{
	{ContainerID: 0, HostID: Root, Size: lowIDs},
	{ContainerID: lowIDs, HostID: hostHigh, Size: wire.IDCount - lowIDs},
	{ContainerID: 1<<32 - 1 - topIDs, HostID: hostTop, Size: topIDs},
}

// ToHost returns the host's id for a sandbox's. An id that sandboxes do not have becomes their "nobody".
func ToHost(id uint32) uint32 {
	for _, m := range Mappings {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return m.HostID + (id - m.ContainerID)
		}
	}
	return Root + nobody
}

// FromHost undoes ToHost. An id that is no sandbox's becomes "nobody", as it does for a sandbox's processes.
func FromHost(id uint32) uint32 {
	for _, m := range Mappings {
		if id >= m.HostID && id-m.HostID < m.Size {
			return m.ContainerID + (id - m.HostID)
		}
	}
	return nobody
}

// IsMapped reports whether ToHost can return an id.
func IsMapped(id uint32) bool {
	for _, m := range Mappings {
		if id >= m.HostID && id-m.HostID < m.Size {
			return true
		}
	}
	return false
}

// NewOwner returns a user of the host to own a sandbox's user namespace. It is picked at random,
// because workers share the machine.
func NewOwner() uint32 { return firstOwner + rand.Uint32N(ownerIDs) }
