package runner

import (
	"context"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/pathrule"
)

// Files reaches the files of a cell, with the rights of its user. It is safe for concurrent use.
// An *api.Error is about a file, and any other error is about the sandbox.
type Files interface {
	// Under returns the same files, restricted by path rules. The rules may be nil.
	Under(rules *pathrule.Rules) Files

	// Read copies a part of a file to the writer that begin returns. Once it has called begin, it
	// fails unless it has written exactly the part's length.
	Read(ctx context.Context, name string, part api.FileRange, begin func(Part) io.Writer) error
	// ReadFile copies a file that has no more than maxBytes, and returns its permission bits.
	ReadFile(ctx context.Context, name string, maxBytes int64, w io.Writer) (uint32, error)
	// Write replaces a file's content all at once, or leaves it as it was. A nil mode keeps the file's own.
	Write(ctx context.Context, name string, mode *uint32, content io.Reader) (api.FileInfo, error)
	// Append adds all of content to a file, or none of it.
	Append(ctx context.Context, name string, content io.Reader) (api.FileInfo, error)
	// Stat describes a file or, with follow, the one that a link leads to.
	Stat(ctx context.Context, name string, follow bool) (api.FileInfo, error)
	// Mkdir makes a folder and its parents. One that exists stays as it is.
	Mkdir(ctx context.Context, name string, mode *uint32) (api.FileInfo, error)
	// Move gives a file a new path, and describes it there.
	Move(ctx context.Context, name, to string, overwrite bool) (api.FileInfo, error)
	// Remove removes a file, a link or a folder, and describes what it was.
	Remove(ctx context.Context, name string, recursive bool) (api.FileInfo, error)

	// Match finds the paths of up to limit files.
	Match(ctx context.Context, glob string, limit int) (Matches, error)
	// List describes what a folder has, down to depth levels.
	List(ctx context.Context, where api.FileSearch, depth int) (api.FileList, error)
	// Glob describes the files and folders that match. An absolute glob starts at the root.
	Glob(ctx context.Context, where api.FileSearch, glob string) (api.FileList, error)
	// Grep finds lines in a file, or in the files below a folder.
	Grep(ctx context.Context, grep api.Grep) (api.GrepResult, error)

	// Pack writes a tar archive: of a folder as "./" and all below it, or of a file under its own
	// name. After an error the archive lacks its end.
	Pack(ctx context.Context, name string, how Packing, w io.Writer) error
	// Unpack saves the entries of a tar archive below a folder, each all at once. Those before an
	// error stay saved.
	Unpack(ctx context.Context, name string, r io.Reader) (api.TreeReport, error)

	// Snapshot writes how the cell's files differ from its image's. If they change meanwhile, it may mix
	// their states, or return ErrFilesChanged after its last segment.
	Snapshot(ctx context.Context, w SnapshotWriter) error
	// Restore gives a fresh cell of the same image the files of a snapshot that is compressed with zstd.
	// A job can then be staged there. After an error the cell needs a Reset.
	Restore(ctx context.Context, r io.Reader) error
	// Layer is like Snapshot, but writes an OCI layer that is compressed with zstd.
	Layer(ctx context.Context, w io.Writer) error
}

// SnapshotWriter takes the bytes of a snapshot, in segments. A segment's stamp stays the same for as
// long as none of its files changes, so an unchanged segment need not be read again.
type SnapshotWriter interface {
	io.Writer
	// Known returns the stamps of the segments that the writer has from an earlier snapshot of the cell.
	Known() []string
	// Begin comes before the bytes of a segment. The stamp is empty if the segment has none.
	Begin(stamp string) error
	// Spoil takes back the stamp of the segment that is being written, whose bytes are not what the stamp stands for.
	Spoil()
	// Reuse stands for a whole segment that is known, and returns its length.
	Reuse(stamp string) (length int64, _ error)
}

// ZstdWindow is the window with which snapshots and layers are compressed. It bounds the memory that
// packing or unpacking one takes.
const ZstdWindow = 2 << 20

// Part is the part of a file that a read returns.
type Part struct {
	File           api.FileInfo
	Offset, Length int64
}

// Matches is what a glob found. Paths are relative if the glob was.
type Matches struct {
	Paths []string
	// Unsearched are the folders that could not be read.
	Unsearched map[string]*api.Error
	// More says that the search stopped at its bound of paths or time.
	More bool
}

// Packing says what goes into an archive.
type Packing struct {
	Exclude string
	// MaxBytes, unless 0, bounds the content of all files together.
	MaxBytes int64
	// KeepGoing notes in the archive what cannot be read, instead of failing.
	KeepGoing bool
}
