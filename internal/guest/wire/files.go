package wire

import (
	"time"

	"github.com/sandq/sandq/internal/pathrule"
)

// FileCall acts on the files of the present cell, as the staged job's user. It
// has one operation set. The request and the reply each come with a body: the
// request's follows it, and the reply's goes before it.
type FileCall struct {
	// Cell is the number that Prepare gave, or 0 for whichever cell there is.
	Cell int `json:"cell,omitempty"`
	// Rules, unless nil, bound all operations but Snapshot and Restore.
	Rules *pathrule.Rules `json:"rules,omitempty"`
	// Timeout bounds a search.
	Timeout time.Duration `json:"timeout,omitempty"`
	Match   *Match        `json:"match,omitempty"`
	// Path is absolute and clean. It is what the operations below act on.
	Path   string  `json:"path,omitempty"`
	Read   *Read   `json:"read,omitempty"`
	Write  *Write  `json:"write,omitempty"`
	Stat   *Stat   `json:"stat,omitempty"`
	Mkdir  *Mkdir  `json:"mkdir,omitempty"`
	Move   *Move   `json:"move,omitempty"`
	Remove *Remove `json:"remove,omitempty"`
	Search *Search `json:"search,omitempty"`
	Pack   *Pack   `json:"pack,omitempty"`
	// Unpack saves the entries of the request's body below Path. It returns those
	// that failed, and then one of KindEnd.
	Unpack bool `json:"unpack,omitempty"`
	// Snapshot returns the cell's writable layer as entries, and Restore applies
	// them to a fresh cell. Both act as root, and need no staged job.
	Snapshot bool `json:"snapshot,omitempty"`
	Restore  bool `json:"restore,omitempty"`
	// Folder is for a guest whose cell is only a folder of the host. A Snapshot has all that is in it.
	Folder string `json:"folder,omitempty"`
	// Segments, unless nil, has a Snapshot divide its entries. A guest of the first release ignores it.
	Segments *Segments `json:"segments,omitempty"`
}

// Segments asks for a snapshot in stretches of about half a MiB. A segment's stamp stays the same
// for as long as none of its files changes.
type Segments struct {
	// Known has the stamps of the segments to leave out.
	Known []string `json:"known,omitempty"`
}

// Match finds all but folders. Its reply's body is Matches.
type Match struct {
	// Dir is where a relative Glob starts.
	Dir   string `json:"dir"`
	Glob  string `json:"glob"`
	Limit int    `json:"most"`
}

// Matches has paths that are relative if their glob was.
type Matches struct {
	Paths []string `json:"paths"`
	// Unsearched are the folders that could not be read.
	Unsearched map[string]*FileFault `json:"unsearched,omitempty"`
	// More says that the search stopped at its bound.
	More bool `json:"more,omitempty"`
}

// Read returns the entry of a regular file, with a part of its content.
type Read struct {
	// Offset counts from the end if it is negative. FirstLine counts from 1.
	// Length and Lines are 0 for all the rest.
	Offset    int64 `json:"offset,omitempty"`
	Length    int64 `json:"length,omitempty"`
	FirstLine int64 `json:"first_line,omitempty"`
	Lines     int64 `json:"lines,omitempty"`
	// Limit is the length above which the part is too large.
	Limit int64 `json:"most"`
}

// Write puts the request's body in a file, or changes nothing. Like Stat, Mkdir,
// Move and Remove, it returns the file's entry.
type Write struct {
	// Mode is nil to keep that of a file that exists.
	Mode   *uint32 `json:"mode,omitempty"`
	Append bool    `json:"append,omitempty"`
}

// Stat describes a file, or with Follow the one that a link leads to.
type Stat struct {
	Follow bool `json:"follow,omitempty"`
}

// Mkdir makes a folder and its parents, unless it exists.
type Mkdir struct {
	Mode *uint32 `json:"mode,omitempty"`
}

// Move gives a file the absolute path To.
type Move struct {
	To        string `json:"to"`
	Overwrite bool   `json:"overwrite,omitempty"`
}

// Remove removes a file, a link or a folder.
type Remove struct {
	Recursive bool `json:"recursive,omitempty"`
}

// Search is a grep if it has a Regexp, else a glob if it has a Glob, and else a
// listing. It returns entries that are relative to Path, and then one of KindEnd.
type Search struct {
	Regexp  string `json:"regexp,omitempty"`
	Glob    string `json:"glob,omitempty"`
	Depth   int    `json:"depth,omitempty"`
	Exclude string `json:"exclude,omitempty"`
	// Limit bounds the results, and apart from them the failures.
	Limit int `json:"most"`
}

// Pack returns the entries of a tree with their content. The first is ".".
type Pack struct {
	Exclude string `json:"exclude,omitempty"`
	// Limit bounds the content of all files together.
	Limit int64 `json:"most"`
}

// Bounds on the entries that a Search or an Unpack returns.
const (
	MaxResultBytes = 8 << 20
	MaxFailures    = 1000
)

// FileProblem is a kind of failure of a file call.
type FileProblem string

// The kinds.
const (
	NotFound   FileProblem = "not_found"
	Denied     FileProblem = "denied"
	IsDir      FileProblem = "is_dir"
	NotDir     FileProblem = "not_dir"
	NotRegular FileProblem = "not_regular"
	TooLarge   FileProblem = "too_large"
	DiskFull   FileProblem = "disk_full"
	Exists     FileProblem = "exists"
	NotEmpty   FileProblem = "not_empty"
	Unsafe     FileProblem = "unsafe"
	Invalid    FileProblem = "invalid"
	Unreadable FileProblem = "unreadable"
	// Changed follows a whole snapshot during which a file went or shrank.
	Changed FileProblem = "changed"
)

// FileFault is the failure of a file call in a cell that is itself sound.
type FileFault struct {
	Problem FileProblem `json:"problem"`
	Reason  string      `json:"reason"`
	// Rule names the path rule that denied the call, if one did.
	Rule string `json:"rule,omitempty"`
}

func (f *FileFault) Error() string { return f.Reason }
