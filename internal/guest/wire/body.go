//go:build linux

package wire

import (
	"encoding/binary"
	"errors"
	"io"
)

// A body is bytes of any length: pieces that each follow their length in four
// bytes, and then a length of zero. One that breaks off is never taken as whole.

const maxPieceBytes = 1 << 20

// BodyWriter sends a body.
type BodyWriter struct{ conn *Conn }

// WriteBody starts a body, which needs a Close.
func (c *Conn) WriteBody() BodyWriter { return BodyWriter{c} }

func (w BodyWriter) Write(p []byte) (written int, err error) {
	for written < len(p) {
		piece := p[written:min(written+maxPieceBytes, len(p))]
		if _, err := w.conn.Write(binary.BigEndian.AppendUint32(nil, uint32(len(piece)))); err != nil {
			return written, err
		}
		if _, err := w.conn.Write(piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Close ends the body.
func (w BodyWriter) Close() error {
	_, err := w.conn.Write(make([]byte, 4))
	return err
}

// ReadBody returns the body that comes next.
func (c *Conn) ReadBody() io.Reader { return &bodyReader{in: c.in} }

type bodyReader struct {
	in    io.Reader
	left  int64
	ended bool
}

func (r *bodyReader) Read(p []byte) (n int, err error) {
	if r.left == 0 && !r.ended {
		var header [4]byte
		_, err = io.ReadFull(r.in, header[:])
		if err == nil {
			r.left = int64(binary.BigEndian.Uint32(header[:]))
			r.ended = r.left == 0
		}
	}
	if r.ended {
		return 0, io.EOF
	}
	if err == nil {
		n, err = r.in.Read(p[:min(int64(len(p)), r.left)])
		r.left -= int64(n)
	}
	return n, unexpected(err)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
