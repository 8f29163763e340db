// Package noise makes bytes that do not compress. A test and its job each make the same ones.
package noise

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
)

// Reader returns size bytes. They are the same for the same size, and differ for any other.
func Reader(size int) io.Reader {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(size))
	return io.LimitReader(rand.NewChaCha8(seed), int64(size))
}

// Bytes returns all that Reader does.
func Bytes(size int) []byte {
	data, _ := io.ReadAll(Reader(size))
	return data
}
