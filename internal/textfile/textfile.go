// Package textfile turns text as editors and shells save it into plain UTF-8.
//
// A byte order mark says whether the text is UTF-8 or UTF-16, which Windows
// PowerShell writes, and is dropped. Text without one is passed on as it is, so
// that its parser can say where it is not valid.
package textfile

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errBrokenUTF16 = errors.New("the text is UTF-16 with a broken character")

// Decode returns the text as UTF-8. It never replaces a character: text that
// cannot be converted is an error.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(newDecoder(), data)
	if err != nil {
		return nil, err
	}
	return text, nil
}

// NewReader is Decode for a stream. It yields the text before a broken character,
// and then the error.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, newDecoder())
}

func newDecoder() transform.Transformer {
	return strictDecoder{unicode.BOMOverride(transform.Nop)}
}

// strictDecoder fails where a decoder writes U+FFFD, which is all that x/text
// shows of a broken character. A U+FFFD that was only copied is the file's own.
type strictDecoder struct{ transform.Transformer }

func (d strictDecoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, read, err = d.Transformer.Transform(dst, src, atEOF)
	replaced := bytes.Index(dst[:written], []byte("\uFFFD"))
	if replaced >= 0 && !bytes.HasSuffix(src[:read], dst[:written]) {
		return replaced, read, errBrokenUTF16
	}
	return written, read, err
}
