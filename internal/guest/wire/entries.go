//go:build linux

package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/sandq/sandq/internal/codec"
)

// maxEntryBytes holds two paths and all the attributes that a file can have.
const maxEntryBytes = 128 << 10

// Kind is what an entry stands for.
type Kind string

// The kinds. Those from KindDeleted on occur only in snapshots.
const (
	KindFile     Kind = "file"
	KindDir      Kind = "dir"
	KindSymlink  Kind = "symlink"
	KindHardLink Kind = "hard_link"
	KindPipe     Kind = "pipe"
	KindSocket   Kind = "socket"
	KindDevice   Kind = "device"
	// KindEnd closes a list of results. Its Size counts what was saved, and
	// Clipped says that the call stopped at a bound.
	KindEnd Kind = "end"
	// KindDeleted is a file of the image that is gone.
	KindDeleted Kind = "deleted"
	// KindExtent is a stretch of data in the sparse file that came last.
	KindExtent Kind = "extent"
	// KindLayer opens a snapshot, with the format's version in V. Its Text is empty unless the snapshot is of a folder.
	KindLayer Kind = "layer"
	// KindSegment comes before the entries of a segment, and has their stamp in Text if they have one.
	// KindKnownSegment stands for a whole segment whose stamp the worker knows. Neither is stored.
	KindSegment      Kind = "segment"
	KindKnownSegment Kind = "known_segment"
	// KindSpoiled takes back the stamp of the segment that it is in. It is not stored either.
	KindSpoiled Kind = "spoiled"
)

// Entry describes one file. Trees travel as entries and not as tar, because
// Go's tar package would link the guest with the C library, and writes no holes.
// Snapshots store them, so a field never changes its meaning.
type Entry struct {
	V    int    `json:"v,omitempty"`
	Kind Kind   `json:"kind,omitempty"`
	Path string `json:"path,omitempty"`
	// Target is where a link leads.
	Target string `json:"target,omitempty"`
	Mode   uint32 `json:"mode,omitempty"`
	UID    uint32 `json:"uid,omitempty"`
	GID    uint32 `json:"gid,omitempty"`
	// Seconds and Nanos are the time of the last change to the content.
	Seconds int64 `json:"seconds,omitempty"`
	Nanos   int64 `json:"nanos,omitempty"`
	Size    int64 `json:"size,omitempty"`
	// Length bytes follow the entry. They are the file's from Offset on.
	Offset int64 `json:"offset,omitempty"`
	Length int64 `json:"length,omitempty"`
	// Opaque says that a folder has nothing of the image's folder of that name.
	Opaque bool              `json:"opaque,omitempty"`
	Xattrs map[string][]byte `json:"xattrs,omitempty"`
	// Line, Text and Clipped are a line that Grep found. A binary file has no Text.
	Line    int64  `json:"line,omitempty"`
	Text    string `json:"text,omitempty"`
	Clipped bool   `json:"clipped,omitempty"`
	Binary  bool   `json:"binary,omitempty"`
	// Fault says why the file could not be read or written.
	Fault *FileFault `json:"fault,omitempty"`
}

// WriteEntry writes an entry, which the caller follows with its Length bytes.
func WriteEntry(w io.Writer, entry Entry) error {
	body := codec.MustMarshal(entry)
	_, err := w.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body))), body...))
	return err
}

// EntryReader reads entries, and the bytes that follow each.
type EntryReader struct{ rest io.LimitedReader }

// ReadEntries reads from r, which may be hostile.
func ReadEntries(r io.Reader) *EntryReader { return &EntryReader{io.LimitedReader{R: r}} }

// Next returns the next entry, or io.EOF if the last one was whole.
func (r *EntryReader) Next() (entry Entry, err error) {
	if _, err := io.Copy(io.Discard, r); err != nil {
		return entry, err
	}
	var first [1]byte
	if _, err := io.ReadFull(r.rest.R, first[:]); err != nil {
		return entry, err
	}
	if err := readFrame(io.MultiReader(bytes.NewReader(first[:]), r.rest.R), maxEntryBytes, &entry); err != nil {
		return entry, unexpected(err)
	}
	if min(entry.Size, entry.Offset, entry.Length) < 0 {
		return entry, fmt.Errorf("%w: a size is negative", codec.ErrMalformed)
	}
	r.rest.N = entry.Length
	return entry, nil
}

func (r *EntryReader) Read(p []byte) (int, error) {
	n, err := r.rest.Read(p)
	if r.rest.N > 0 {
		err = unexpected(err)
	}
	return n, err
}
