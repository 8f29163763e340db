package archive

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// ErrDamaged means that the bytes of an archive are not those that were written.
var ErrDamaged = errors.New("the stored output is damaged")

// Reader reads the pieces of an archive, and has one block in memory.
type Reader struct {
	content io.Reader
	block   []byte
}

// NewReader starts at the first piece.
func NewReader(content io.Reader) *Reader { return &Reader{content: content} }

// Next returns the next piece, or io.EOF after the last. An error of the content is returned as it is.
func (r *Reader) Next() (Kind, []byte, error) {
	if len(r.block) == 0 {
		if err := r.readBlock(); err != nil {
			return 0, nil, err
		}
	}
	if len(r.block) < pieceHeaderBytes {
		return 0, nil, ErrDamaged
	}
	kind, length, rest := Kind(r.block[0]), int(binary.BigEndian.Uint32(r.block[1:])), r.block[pieceHeaderBytes:]
	if length > len(rest) {
		return 0, nil, ErrDamaged
	}
	r.block = rest[length:]
	return kind, rest[:length], nil
}

func (r *Reader) readBlock() error {
	var header [lengthBytes]byte
	if _, err := io.ReadFull(r.content, header[:]); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length > 2*maxBlockBytes {
		return ErrDamaged
	}
	frame := make([]byte, length)
	if _, err := io.ReadFull(r.content, frame); err != nil {
		return err
	}
	block, err := decoder().DecodeAll(frame, nil)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	r.block = block
	return nil
}
