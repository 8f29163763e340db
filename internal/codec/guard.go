package codec

import (
	"errors"
	"fmt"
)

const maxDepth = 32

// ErrMalformed marks data that is not exactly one msgpack value within bounds.
var ErrMalformed = errors.New("malformed msgpack")

// guard walks data without allocating. The decoder trusts length headers and
// recurses without limit, so five hostile bytes could otherwise cost gigabytes.
func guard(data []byte) error {
	rest, err := skip(data, 0)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%w: %d bytes follow the value", ErrMalformed, len(rest))
	}
	return err
}

var errShort = fmt.Errorf("%w: it ends inside a value", ErrMalformed)

// skip returns what follows the first value of data.
func skip(data []byte, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("%w: nested deeper than %d", ErrMalformed, maxDepth)
	}
	if len(data) == 0 {
		return nil, errShort
	}
	s, ok := shapeOf(data[0])
	if !ok {
		return nil, fmt.Errorf("%w: unknown type 0x%x", ErrMalformed, data[0])
	}
	data = data[1:]
	if len(data) < s.lengthBytes {
		return nil, errShort
	}
	n := s.length
	for _, b := range data[:s.lengthBytes] {
		n = n<<8 | uint64(b)
	}
	data = data[s.lengthBytes:]
	if s.valuesEach == 0 {
		if n += s.extra; n > uint64(len(data)) {
			return nil, errShort
		}
		return data[n:], nil
	}
	for range n * s.valuesEach {
		var err error
		if data, err = skip(data, depth+1); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// shape is what a type byte says about the bytes after it.
type shape struct {
	length      uint64 // the length, when the type byte implies it
	lengthBytes int    // else the size of the length that follows
	extra       uint64 // bytes that the length does not count
	valuesEach  uint64 // 0 when the length counts bytes, 1 for an array, 2 for a map
}

func shapeOf(b byte) (shape, bool) {
	switch {
	case b <= 0x7f, b >= 0xe0, b == 0xc0, b == 0xc2, b == 0xc3: // small int, nil, bool
		return shape{}, true
	case b <= 0x8f: // fixmap
		return shape{length: uint64(b & 0x0f), valuesEach: 2}, true
	case b <= 0x9f: // fixarray
		return shape{length: uint64(b & 0x0f), valuesEach: 1}, true
	case b <= 0xbf: // fixstr
		return shape{length: uint64(b & 0x1f)}, true
	case b == 0xc1:
		return shape{}, false
	case b <= 0xc6: // bin
		return shape{lengthBytes: 1 << (b - 0xc4)}, true
	case b <= 0xc9: // ext
		return shape{lengthBytes: 1 << (b - 0xc7), extra: 1}, true
	case b <= 0xcb: // float
		return shape{length: 4 << (b - 0xca)}, true
	case b <= 0xd3: // uint, int
		return shape{length: 1 << (b & 0x03)}, true
	case b <= 0xd8: // fixext
		return shape{length: 1 << (b - 0xd4), extra: 1}, true
	case b <= 0xdb: // str
		return shape{lengthBytes: 1 << (b - 0xd9)}, true
	case b <= 0xdd: // array
		return shape{lengthBytes: 2 << (b - 0xdc), valuesEach: 1}, true
	default: // map
		return shape{lengthBytes: 2 << (b - 0xde), valuesEach: 2}, true
	}
}
