//go:build linux

package files

import (
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"
	"hash/fnv"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	// An entry weighs as much as its content, and entryBytes more.
	entryBytes = 256
	// A segment weighs at least minSegmentBytes, and then usually about segmentBytes more. A file
	// of that weight is a segment of its own.
	minSegmentBytes = 64 << 10
	segmentBytes    = 256 << 10
	// maxSegmentEntries bounds the memory of a segment.
	maxSegmentEntries = 8192
	// ctimeTick is more than the step of the clock that gives files their ctime. A file that is
	// younger could change again and keep its ctime.
	ctimeTick = 50 * time.Millisecond
)

// segmenter divides the entries of a snapshot into segments, and leaves out those that the worker knows.
// Where a segment ends depends on the path and size of its last file, so that one change seldom moves an end.
type segmenter struct {
	out   io.Writer
	known map[string]bool
	write func(node) error
	// stamped is false where no segment gets a stamp.
	stamped bool

	nodes  []node
	weight int64
	stamp  hash.Hash
	// tooNew says that the segment gets no stamp.
	tooNew bool
}

func newSegmenter(out io.Writer, known []string, stamped bool, write func(node) error) *segmenter {
	s := &segmenter{out: out, known: map[string]bool{}, write: write, stamped: stamped, stamp: fnv.New128a()}
	for _, stamp := range known {
		s.known[stamp] = true
	}
	return s
}

func (s *segmenter) add(n node) error {
	weight := entryBytes + min(n.Size, n.stat.Blocks*512)
	if weight >= segmentBytes {
		if err := s.endSegment(); err != nil {
			return err
		}
	}
	s.nodes = append(s.nodes, n)
	s.weight += weight
	fmt.Fprintf(s.stamp, "%q %s %q %v %d %d ", n.Path, n.Kind, n.Target, n.id(), n.stat.Ctim.Nano(), n.Size)
	// These were read some time ago, perhaps just before another change in the same tick.
	fmt.Fprintln(s.stamp, n.Mode, n.UID, n.GID, n.Seconds, n.Nanos)
	s.tooNew = s.tooNew || n.Fault != nil || isTooNew(n.stat.Ctim)

	isLast := s.weight >= minSegmentBytes && int64(crc32.ChecksumIEEE([]byte(n.Path)))%segmentBytes < weight
	if isLast || len(s.nodes) == maxSegmentEntries {
		return s.endSegment()
	}
	return nil
}

func isTooNew(ctime unix.Timespec) bool {
	tick := ctimeTick
	if ctime.Nsec == 0 { // the file system may count whole seconds
		tick += time.Second
	}
	return time.Since(time.Unix(ctime.Unix())).Abs() < tick
}

func (s *segmenter) endSegment() error {
	if len(s.nodes) == 0 {
		return nil
	}
	nodes, opening := s.nodes, wire.Entry{Kind: wire.KindSegment}
	if s.stamped && !s.tooNew {
		opening.Text = hex.EncodeToString(s.stamp.Sum(nil))
	}
	s.nodes, s.weight, s.tooNew = s.nodes[:0], 0, false
	s.stamp.Reset()
	if s.known[opening.Text] {
		opening.Kind, nodes = wire.KindKnownSegment, nil
	}
	err := wire.WriteEntry(s.out, opening)
	for i := 0; i < len(nodes) && err == nil; i++ {
		err = s.write(nodes[i])
	}
	return err
}
