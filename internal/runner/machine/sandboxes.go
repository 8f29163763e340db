//go:build linux

package machine

import (
	"context"
	"regexp"
)

// sandboxID tells a sandbox's snapshot from that of an image which is being unpacked.
var sandboxID = regexp.MustCompile(`^[0-9A-Za-z]{16}$`)

// Sandboxes names each sandbox, other than a session's or a probe's, that has a container, a snapshot, a cgroup or a folder.
func (r *Machine) Sandboxes(ctx context.Context) (ids []string, err error) {
	found, err := r.leftovers(ctx)
	if probe := r.probe.Load(); probe != nil {
		delete(found, probe.ID())
	}
	for id := range found {
		if sandboxID.MatchString(id) && r.isStray(id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}
