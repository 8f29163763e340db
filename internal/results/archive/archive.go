// Package archive is the stored form of an attempt's output and report.
//
// An archive is a row of blocks. A block is a length of 4 bytes and then a zstd frame, which holds
// whole pieces. A piece is a byte for its kind, a length of 4 bytes, and its data. Lengths are big-endian.
// The pieces of stdout and stderr are in the order in which they were written, and the report's come last.
package archive

import (
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Kind says what a piece is part of.
type Kind byte

// The kinds. Their numbers are stored.
const (
	Stdout Kind = 1
	Stderr Kind = 2
	Report Kind = 3
)

const (
	// MaxPieceBytes is the most data that one piece has.
	MaxPieceBytes = 256 << 10

	lengthBytes      = 4
	pieceHeaderBytes = 1 + lengthBytes
	// maxBlockBytes is the most that a block holds before it is compressed.
	maxBlockBytes = pieceHeaderBytes + MaxPieceBytes
)

// All archives share one encoder and one decoder, so one that is being written or read takes little memory.
// Their options are valid, so they cannot fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithWindowSize(MaxPieceBytes), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*maxBlockBytes))
		return d
	})
)
