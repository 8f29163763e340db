package saver

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/blobs/chunked"
)

// contents is what one reading of the files has found.
type contents struct {
	// segments has those that have a stamp, by it.
	segments map[string]segment
	// digests has those of all its chunks.
	digests map[string]bool
}

type segment struct {
	chunks []*chunked.Part
	length int64
}

// reading implements runner.SnapshotWriter.
type reading struct {
	out               *chunked.Writer
	earlier, segments map[string]segment
	began             time.Time
	chunks            []*chunked.Part

	// stamp and length are those of the segment that is being written.
	stamp  string
	length int64
}

// Known is the first call of a snapshot.
func (r *reading) Known() []string {
	r.began = time.Now()
	return slices.Collect(maps.Keys(r.earlier))
}

func (r *reading) Begin(stamp string) error {
	chunks, err := r.out.Cut()
	r.note(r.stamp, segment{chunks: chunks, length: r.length})
	r.stamp, r.length = stamp, 0
	return err
}

func (r *reading) Spoil() { r.stamp = "" }

func (r *reading) note(stamp string, s segment) {
	r.chunks = append(r.chunks, s.chunks...)
	if stamp != "" {
		r.segments[stamp] = s
	}
}

func (r *reading) Write(p []byte) (int, error) {
	r.length += int64(len(p))
	return r.out.Write(p)
}

func (r *reading) Reuse(stamp string) (length int64, _ error) {
	known, found := r.earlier[stamp]
	if !found {
		return 0, errors.New("the guest left out a segment that is not known")
	}
	if err := r.Begin(""); err != nil {
		return 0, err
	}
	r.note(stamp, known)
	return known.length, r.out.Reuse(known.chunks)
}

func (r *reading) finish() (chunked.Part, contents, error) {
	cutErr := r.Begin("")
	top, err := r.out.Finish()
	if err := cmp.Or(err, cutErr); err != nil {
		return top, contents{}, err
	}
	digests := make(map[string]bool, len(r.chunks))
	for _, chunk := range r.chunks {
		digests[chunk.Digest] = true
	}
	return top, contents{segments: r.segments, digests: digests}, nil
}
