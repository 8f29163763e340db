// Package textfile turns text as editors and shells save it into plain UTF-8.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf16"
	"unicode/utf8"
)

var errBrokenUTF16 = errors.New("the text is UTF-16 with a broken character")

// Decode drops a byte order mark and converts UTF-16, which Windows PowerShell
// writes, to UTF-8. Other text is returned as it is. It never replaces a
// character: text that cannot be converted is an error.
func Decode(data []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return data[3:], nil
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return fromUTF16(data[2:], binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return fromUTF16(data[2:], binary.BigEndian)
	}
	return data, nil
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	out := make([]byte, 0, len(data)/2)
	for len(data) >= 2 {
		r := rune(order.Uint16(data))
		data = data[2:]
		if utf16.IsSurrogate(r) {
			if len(data) < 2 {
				return nil, errBrokenUTF16
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data))); r == utf8.RuneError {
				return nil, errBrokenUTF16
			}
			data = data[2:]
		}
		out = utf8.AppendRune(out, r)
	}
	if len(data) != 0 {
		return nil, errBrokenUTF16
	}
	return out, nil
}
