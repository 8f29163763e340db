//go:build linux

package cgroup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// OOMWatch tells whether a cgroup has run out of memory at its own limit. If it
// has not, a process that was killed for memory was the victim of the host.
//
// Usage cannot tell, because file cache fills any cgroup to its limit harmlessly.
type OOMWatch interface {
	// LimitHit covers the time since the watch began, or since the last call.
	LimitHit() bool
	Close()
}

func watchOOM(unified bool, dir string) (OOMWatch, error) {
	if unified {
		count, err := readCounter(dir+"/memory.events", "oom")
		return &oomWatchV2{dir: dir, seen: count}, err
	}
	own, err := subscribeToOOM(dir)
	if err != nil {
		return nil, err
	}
	parent, err := subscribeToOOM(filepath.Dir(dir))
	if err != nil {
		wire.CloseAll(own)
		return nil, err
	}
	return oomWatchV1{own: own, parent: parent}, nil
}

// oomWatchV1 has an eventfd for the cgroup and one for its parent. An ancestor's lack of memory
// signals both, so more events on the first mean that the cgroup has met its own limit.
type oomWatchV1 struct{ own, parent int }

func (w oomWatchV1) LimitHit() bool { return takeCount(w.own) > takeCount(w.parent) }

func (w oomWatchV1) Close() { wire.CloseAll(w.own, w.parent) }

func subscribeToOOM(dir string) (int, error) {
	control, err := unix.Open(dir+"/memory.oom_control", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("watch %s for a lack of memory: %w", dir, err)
	}
	defer wire.CloseAll(control)
	events, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, err
	}
	if err := writeSetting(dir+"/cgroup.event_control", fmt.Sprint(events, control)); err != nil {
		return -1, errors.Join(err, unix.Close(events))
	}
	return events, nil
}

// takeCount reads and resets an eventfd.
func takeCount(eventfd int) uint64 {
	var count [8]byte
	_, _ = unix.Read(eventfd, count[:]) // it fails while the count is 0
	return binary.NativeEndian.Uint64(count[:])
}

type oomWatchV2 struct {
	dir  string
	seen int64
}

func (w *oomWatchV2) LimitHit() bool {
	before := w.seen
	w.seen, _ = readCounter(w.dir+"/memory.events", "oom") // a cgroup that is gone has met no limit
	return w.seen > before
}

func (w *oomWatchV2) Close() {}
