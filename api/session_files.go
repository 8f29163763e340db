package api

import (
	"strings"
	"time"
	"unicode/utf8"
)

// Bounds on file calls.
const (
	DefaultFileResults = 1000
	MaxFileResults     = 10_000
	MaxPatternBytes    = 1024
)

// The headers of a file that is read.
const (
	// FileSizeHeader is the size of the whole file, and FileOffsetHeader is where the body starts in it.
	FileSizeHeader   = "Sandq-File-Size"
	FileOffsetHeader = "Sandq-File-Offset"
	FileModeHeader   = "Sandq-File-Mode"
)

// TarFailureRecord is the key of a global header in a tree that is read with
// keep_going. Its value is a FileFailure in JSON.
const TarFailureRecord = "SANDQ.failure"

// FileType is a kind of file.
type FileType string

// The kinds of file.
const (
	TypeFile      FileType = "file"
	TypeDirectory FileType = "directory"
	TypeSymlink   FileType = "symlink"
	// TypeOther is a pipe, a socket or a device, or a file that could not be looked at.
	TypeOther FileType = "other"
)

// FilePath is a path in a reply.
type FilePath struct {
	Path       string `json:"path" doc:"Bytes that are not UTF-8 show as U+FFFD."`
	PathBase64 []byte `json:"path_base64,omitempty" doc:"The exact bytes of a path that is not UTF-8."`
}

// NewFilePath returns the form that a path has in replies.
func NewFilePath(name string) (p FilePath) {
	p.Path, p.PathBase64 = TextAndBytes(name)
	return p
}

// RawPath returns the exact path, for another call.
func (p FilePath) RawPath() string {
	if p.PathBase64 != nil {
		return string(p.PathBase64)
	}
	return p.Path
}

// TextAndBytes returns s as valid UTF-8 and, if that changed it, as bytes too.
func TextAndBytes(s string) (string, []byte) {
	if utf8.ValidString(s) {
		return s, nil
	}
	return strings.ToValidUTF8(s, "\uFFFD"), []byte(s)
}

// FileInfo describes a file in a session.
type FileInfo struct {
	FilePath
	Type         FileType  `json:"type" enum:"file,directory,symlink,other"`
	Size         int64     `json:"size" doc:"0 unless the type is file."`
	Mode         string    `json:"mode" doc:"Permission bits in octal."`
	UID          uint32    `json:"uid"`
	GID          uint32    `json:"gid"`
	Modified     time.Time `json:"modified"`
	Target       string    `json:"target,omitempty" doc:"Where a symlink leads."`
	TargetBase64 []byte    `json:"target_base64,omitempty" doc:"The exact bytes of a target that is not UTF-8."`
}

// FileFailure is a path that a call about many had to leave out.
type FileFailure struct {
	FilePath
	Error *Error `json:"error"`
}

// FileList is the result of a listing or a glob, in order of path.
type FileList struct {
	Files     []FileInfo    `json:"files"`
	Failed    []FileFailure `json:"failed" doc:"What could not be read."`
	Truncated bool          `json:"truncated" doc:"The search stopped at its bound of results, bytes or time."`
}

// GrepMatch is a line that matches.
type GrepMatch struct {
	FilePath
	Line          int64  `json:"line" doc:"From 1."`
	Text          string `json:"text" doc:"The line without its end. Bytes that are not UTF-8 show as U+FFFD."`
	TextTruncated bool   `json:"text_truncated,omitempty" doc:"The line is long, so text is the part around its first match."`
	Binary        bool   `json:"binary,omitempty" doc:"The file is not text, so it has this one match, without text."`
}

// GrepResult is the result of a search in files.
type GrepResult struct {
	Matches   []GrepMatch   `json:"matches"`
	Failed    []FileFailure `json:"failed" doc:"What could not be read."`
	Truncated bool          `json:"truncated" doc:"The search stopped at its bound of results, bytes or time."`
}

// TreeReport says what became of the entries of a tar archive.
type TreeReport struct {
	Saved     int64         `json:"saved" doc:"How many entries were saved."`
	Failed    []FileFailure `json:"failed" doc:"The entries that were not, in order, by their names in the archive."`
	Truncated bool          `json:"truncated" doc:"The disk is full or too many entries failed, so none after the last failure was tried."`
}

// FileRange is the part of a file to read: bytes or lines. The zero value is all of it.
type FileRange struct {
	// Offset counts from the end if it is negative. A Length of 0 reads to the end.
	Offset, Length int64
	// FirstLine counts from 1. A Lines of 0 reads to the end.
	FirstLine, Lines int64
	// MaxBytes, unless 0, refuses a part that is larger.
	MaxBytes int64
}

// FileSearch says where a listing, a glob or a grep looks. All is optional.
type FileSearch struct {
	// Path is where it starts. The default is the working folder.
	Path string
	// Exclude is a glob of what to leave out, with all that is in it. One without
	// a slash is matched against names at any depth.
	Exclude string
	// Limit is the most results. The default is DefaultFileResults.
	Limit int
}

// Grep is a search for lines.
type Grep struct {
	FileSearch
	// Pattern is plain text unless Regex is set. The syntax is then RE2's.
	Pattern           string
	Regex, IgnoreCase bool
	// Glob chooses the files, and is matched as Exclude is.
	Glob string
}
