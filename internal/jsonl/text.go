package jsonl

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandq/sandq/internal/textfile"
)

const (
	bufferBytes = 64 << 10
	gzipMagic   = "\x1f\x8b"
)

// binaryFormats names formats by how they start, so that they are not reported as
// thousands of broken rows.
var binaryFormats = map[string]string{
	"PK\x03\x04":       "a zip archive",
	"\x28\xb5\x2f\xfd": "compressed with zstd",
	"\xfd7zX":          "compressed with xz",
	"BZh9":             "compressed with bzip2",
	"PAR1":             "Parquet",
}

// open returns a file's text as UTF-8, unzipped and without a byte order mark.
func open(file io.Reader) (*bufio.Reader, error) {
	content, magic, err := peekMagic(file)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(magic, gzipMagic) {
		unzipped, err := gzip.NewReader(content)
		if err != nil {
			return nil, damaged(err)
		}
		content, magic, err = peekMagic(gzipReader{unzipped})
		if err != nil {
			return nil, err
		}
	}
	if format, ok := binaryFormats[magic]; ok {
		return nil, fmt.Errorf("the file is %s. Convert it to JSON Lines in UTF-8, which may be gzipped", format)
	}
	return bufio.NewReaderSize(textfile.NewReader(content), bufferBytes), nil
}

// peekMagic buffers r, and returns its first four bytes as well.
func peekMagic(r io.Reader) (*bufio.Reader, string, error) {
	buffered := bufio.NewReaderSize(&stickyErrorReader{r: r}, bufferBytes)
	magic, err := buffered.Peek(4)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffered, string(magic), err
}

// stickyErrorReader repeats the error that ended a reader. A bufio.Reader reports each
// error only once, to a Peek if that comes first, and a terminal can be read past its end.
type stickyErrorReader struct {
	r   io.Reader
	err error
}

func (e *stickyErrorReader) Read(p []byte) (n int, _ error) {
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
