//go:build linux

package cells

import (
	"context"
	"slices"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/disk"
)

// maxDisks is how many disks a sandbox keeps.
const maxDisks = 3

// diskSet has the scratch disks of a sandbox. The guest empties a disk for the next cell that needs
// its size, which is much faster than making one.
type diskSet struct {
	guard *disk.Guard
	// disks is in order of last use, so the last is the present cell's.
	disks  []*cellDisk
	lastID int
	// base has the files that the present cell started from, if it is a job's later step.
	base *cellDisk
}

// cellDisk is a disk that the guest has mounted.
type cellDisk struct {
	*disk.Disk
	// id is the guest's name for it.
	id int
	// used says that it has had a cell since it was last emptied.
	used bool
	// opaqueMarked says that markOpaque has been over the files of that cell.
	opaqueMarked bool
}

func (s *diskSet) current() *cellDisk { return s.disks[len(s.disks)-1] }

// keepFirstStep makes the disk of a job's first step the base of its later ones.
func (s *diskSet) keepFirstStep() {
	if s.base == nil {
		s.base = s.current()
	}
}

// advance chooses or makes the disk of the next cell, and fills in the disks of prepare. It returns the
// descriptors that go with that request.
func (s *diskSet) advance(ctx context.Context, sizeMB int64, prepare *wire.Prepare) (fds []int, err error) {
	for i, d := range slices.Backward(s.disks) {
		switch {
		case d == s.base:
			prepare.Base = d.id
		case d.used && d.Worn():
			s.drop(i, prepare)
		default: // the guest empties it
			d.used, d.opaqueMarked = false, false
		}
	}
	var next *cellDisk
	if i := slices.IndexFunc(s.disks, func(d *cellDisk) bool { return d != s.base && d.SizeMB() == sizeMB }); i >= 0 {
		next = s.disks[i]
		s.disks = slices.Delete(s.disks, i, i+1)
	} else {
		if len(s.disks) == maxDisks {
			s.drop(slices.IndexFunc(s.disks, func(d *cellDisk) bool { return d != s.base }), prepare)
		}
		made, err := s.guard.New(ctx, sizeMB)
		if err != nil {
			return nil, err
		}
		s.lastID++
		next = &cellDisk{Disk: made, id: s.lastID}
		fds = []int{made.MountFD()}
	}
	next.used = true
	s.disks = append(s.disks, next)
	prepare.Disk = next.id
	return fds, nil
}

func (s *diskSet) drop(i int, prepare *wire.Prepare) {
	prepare.Drop = append(prepare.Drop, s.disks[i].id)
	s.disks[i].Close()
	s.disks = slices.Delete(s.disks, i, i+1)
}

func (s *diskSet) close() {
	for _, d := range s.disks {
		d.Close()
	}
	s.disks = nil
}
