package archive

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/sandq/sandq/internal/hostfs"
)

// spillBytes is how much of an archive stays in memory before it goes to a file.
const spillBytes = 1 << 20

// Writer builds an archive. It cannot fail: what the disk refuses stays in memory. It needs a Close.
type Writer struct {
	dir string
	// block has the pieces that are not yet compressed.
	block []byte
	// The archive is the first spilled bytes of file, and then rest.
	file    *os.File
	spilled int64
	rest    []byte
}

// NewWriter returns an empty archive. If that grows large, it moves to a nameless file in dir.
func NewWriter(dir string) *Writer { return &Writer{dir: dir} }

// ResumeWriter is NewWriter for an archive that starts with all that another's Content gave.
func ResumeWriter(dir string, content []byte) *Writer { return &Writer{dir: dir, rest: content} }

// Add appends data of any length.
func (w *Writer) Add(kind Kind, data []byte) {
	for piece := range slices.Chunk(data, MaxPieceBytes) {
		if len(w.block)+pieceHeaderBytes+len(piece) > maxBlockBytes {
			w.endBlock()
		}
		w.block = append(w.block, byte(kind))
		w.block = binary.BigEndian.AppendUint32(w.block, uint32(len(piece)))
		w.block = append(w.block, piece...)
	}
}

func (w *Writer) endBlock() {
	if len(w.block) == 0 {
		return
	}
	frame := encoder().EncodeAll(w.block, nil)
	w.block = w.block[:0]
	w.rest = binary.BigEndian.AppendUint32(w.rest, uint32(len(frame)))
	w.rest = append(w.rest, frame...)
	if len(w.rest) > spillBytes && w.spill() == nil {
		w.spilled += int64(len(w.rest))
		w.rest = nil
	}
}

func (w *Writer) spill() (err error) {
	if w.file == nil {
		if w.file, err = hostfs.NamelessFileIn(w.dir); err != nil {
			return err
		}
	}
	_, err = w.file.WriteAt(w.rest, w.spilled)
	return err
}

// Content returns a new reader of the whole archive, and its size.
func (w *Writer) Content() (io.Reader, int64) {
	w.endBlock()
	return io.MultiReader(io.NewSectionReader(w.file, 0, w.spilled), bytes.NewReader(w.rest)), w.spilled + int64(len(w.rest))
}

// Close frees the archive.
func (w *Writer) Close() {
	if w.file != nil {
		_ = w.file.Close()
	}
}
