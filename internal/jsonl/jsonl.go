// Package jsonl reads rows of JSON from files as people save them, and writes
// lines that any reader splits correctly.
package jsonl

import (
	"bytes"
	"errors"
	"io"
	"iter"
)

// MaxRowBytes bounds one row, and so the reader's memory.
const MaxRowBytes = 256 << 20

var errRowTooLong = errors.New("the row is longer than 256 MiB: upload its inputs as blobs, and name them by digest")

// Place is where a row stands in its file.
type Place struct {
	// Line is unique in the file, and rises. It is the row's line, from 1. Where
	// rows are not laid out one a line, as in an array, it is the row's position.
	Line int64
	// TextLine is the line on which the row starts.
	TextLine int64
}

// Row is the text of one row. It has not been checked to be JSON.
type Row struct {
	Place
	// JSON is valid until the next row is read.
	JSON []byte
}

// Rows reads JSON Lines, one JSON array, or indented objects one after another,
// as jq prints them. The text may be UTF-8, or UTF-16 with a byte order mark, and
// gzipped. An error ends the rows, and means that the rest of the file cannot be trusted.
func Rows(file io.Reader) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		if err := read(file, MaxRowBytes, func(row Row) bool { return yield(row, nil) }); err != nil {
			yield(Row{}, err)
		}
	}
}

// read refuses a row of more than most bytes.
func read(file io.Reader, most int, yield func(Row) bool) error {
	text, err := open(file)
	if err != nil {
		return err
	}
	head, _ := text.Peek(text.Size()) // an error comes again when the rows reach it
	head = bytes.TrimLeft(head, " \t\r\n")
	if bytes.HasPrefix(head, []byte("[")) {
		return readValues(text, true, most, yield)
	}
	if rest, ok := bytes.CutPrefix(head, []byte("{")); ok && bytes.IndexAny(bytes.TrimLeft(rest, " \t"), "\r\n") == 0 {
		return readValues(text, false, most, yield)
	}
	return readLines(text, most, yield)
}
