package jsonl

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandq/sandq/internal/textfile"
)

const (
	bufferBytes = 64 << 10

	markUTF8    = "\xef\xbb\xbf"
	markUTF16LE = "\xff\xfe"
	markUTF16BE = "\xfe\xff"
)

// unreadable names formats by how they start, so that they are not reported as
// thousands of broken rows.
var unreadable = map[string]string{
	"\xff\xfe\x00\x00": "UTF-32", "\x00\x00\xfe\xff": "UTF-32",
	"PK\x03\x04": "a zip archive", "\x28\xb5\x2f\xfd": "compressed with zstd", "\xfd7zX": "compressed with xz",
	"BZh9": "compressed with bzip2", "PAR1": "Parquet",
}

// open returns a file's text as UTF-8, without a byte order mark.
func open(file io.Reader) (*bufio.Reader, error) {
	text, head, err := sniff(file)
	if strings.HasPrefix(head, "\x1f\x8b") && err == nil {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(text); err != nil {
			return nil, damaged(err)
		}
		text, head, err = sniff(gzipReader{unzipped})
	}
	if err != nil {
		return nil, err
	}
	if format, ok := unreadable[head]; ok {
		return nil, fmt.Errorf("the file is %s. Convert it to JSON Lines in UTF-8, which may be gzipped", format)
	}
	for _, mark := range []string{markUTF8, markUTF16LE, markUTF16BE} {
		if strings.HasPrefix(head, mark) {
			_, _ = text.Discard(len(mark))
			if mark == markUTF8 {
				return text, nil
			}
			return fromUTF16(text, mark), nil
		}
	}
	// JSON starts with ASCII and has no NUL, so UTF-16 shows without a mark too.
	switch {
	case len(head) == 4 && head[0] != 0 && head[1] == 0 && head[3] == 0:
		return fromUTF16(text, markUTF16LE), nil
	case len(head) == 4 && head[0] == 0 && head[1] != 0 && head[2] == 0:
		return fromUTF16(text, markUTF16BE), nil
	}
	return text, nil
}

// sniff buffers r, and returns its first four bytes as well.
func sniff(r io.Reader) (*bufio.Reader, string, error) {
	buffered := bufio.NewReaderSize(&ending{r: r}, bufferBytes)
	head, err := buffered.Peek(4)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffered, string(head), err
}

// ending repeats the error that ended a reader. A bufio.Reader reports each error
// only once, to a Peek if that comes first, and a terminal can be read past its end.
type ending struct {
	r   io.Reader
	err error
}

func (e *ending) Read(p []byte) (n int, _ error) {
	if e.err == nil {
		n, e.err = e.r.Read(p)
	}
	return n, e.err
}

type gzipReader struct{ *gzip.Reader }

func (g gzipReader) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

func damaged(err error) error { return fmt.Errorf("the gzip data is damaged or not complete: %w", err) }

func fromUTF16(raw *bufio.Reader, mark string) *bufio.Reader {
	return bufio.NewReaderSize(&ending{r: &utf16Reader{raw: raw, mark: mark}}, bufferBytes)
}

// utf16Reader converts a line at a time, so that a broken character is reported
// on its own line.
type utf16Reader struct {
	raw   *bufio.Reader
	mark  string
	ready bytes.Reader
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	if u.ready.Len() > 0 {
		return u.ready.Read(p)
	}
	raw, err := u.raw.Peek(4096)
	if len(raw) == 0 || err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	high := strings.IndexByte(u.mark, 0xfe)
	for i := 0; i+2 <= len(raw); i += 2 {
		if raw[i+high] == 0 && raw[i+1-high] == '\n' {
			raw = raw[:i+2]
		} else if i == 4094 && raw[i+high]&0xfc == 0xd8 {
			raw = raw[:i] // the first half of a pair waits for the second
		}
	}
	text, err := textfile.Decode(append([]byte(u.mark), raw...))
	if err != nil {
		return 0, err
	}
	_, _ = u.raw.Discard(len(raw))
	u.ready.Reset(text)
	return u.ready.Read(p)
}
