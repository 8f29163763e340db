//go:build linux

package machine

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Ranges of the host's ids. The first is above those of /etc/subuid and below
// systemd's last. The others are above 2^31, where systemd gives out none.
const (
	// hostRoot is the host's id for a sandbox's root. Cached images depend on it, and on lowIDs.
	hostRoot = 1_900_000_000
	lowIDs   = 1 << 24
	hostHigh = 1 << 31
	// topIDs are the small negative numbers that NFS and macOS use for "nobody".
	topIDs  = 1<<16 - 1
	hostTop = hostHigh + wire.IDCount - lowIDs
	// Sandboxes' user namespaces belong to the ownerIDs users from firstOwner, who exist in no sandbox.
	firstOwner = hostTop + topIDs
	ownerIDs   = 1 << 23
)

// idMap has every user and group id of a sandbox.
var idMap = []specs.LinuxIDMapping{
	{ContainerID: 0, HostID: hostRoot, Size: lowIDs},
	{ContainerID: lowIDs, HostID: hostHigh, Size: wire.IDCount - lowIDs},
	{ContainerID: 1<<32 - 1 - topIDs, HostID: hostTop, Size: topIDs},
}

// hostID maps an id that a sandbox does not have to its "nobody".
func hostID(id uint32) uint32 {
	const nobody = 65534
	for _, m := range idMap {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return m.HostID + (id - m.ContainerID)
		}
	}
	return hostRoot + nobody
}

// isHostID reports whether hostID can return an id.
func isHostID(id uint32) bool {
	for _, m := range idMap {
		if id >= m.HostID && id-m.HostID < m.Size {
			return true
		}
	}
	return false
}

// CheckHostIDs returns an error if the account files in a folder such as /etc give out an id that sandboxes use.
func CheckHostIDs(etc string) error {
	for _, table := range []struct {
		file string
		// first and count are columns. Without a count, a line has one id.
		first, count int
	}{{"passwd", 2, 0}, {"group", 2, 0}, {"subuid", 1, 2}, {"subgid", 1, 2}} {
		path := etc + "/" + table.file
		text, _ := os.ReadFile(path) // a file that is missing gives out none
		for line := range strings.Lines(string(text)) {
			fields := strings.Split(strings.TrimSpace(line), ":")
			if len(fields) < 3 {
				continue
			}
			first, _ := strconv.ParseUint(fields[table.first], 10, 32)
			count := uint64(1)
			if table.count != 0 {
				count, _ = strconv.ParseUint(fields[table.count], 10, 32)
			}
			for _, used := range [][2]uint64{{hostRoot, hostRoot + lowIDs}, {hostHigh, firstOwner + ownerIDs}} {
				if first < used[1] && first+count > used[0] {
					return fmt.Errorf("%s gives %q an id from %d to %d, which sandboxes use: give it another", path, fields[0], used[0], used[1]-1)
				}
			}
		}
	}
	return nil
}
