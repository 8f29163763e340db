package wire

import "time"

// FileCall acts on the files of the present cell, as the staged job's user. It
// has one operation set. The request and the reply each come with a body: the
// request's follows it, and the reply's goes before it.
type FileCall struct {
	// Cell is the number that Prepare gave, or 0 for whichever cell there is.
	Cell int `json:"cell,omitempty"`
	// Timeout bounds a search.
	Timeout time.Duration `json:"timeout,omitempty"`
	Match   *Match        `json:"match,omitempty"`
	Read    *Read         `json:"read,omitempty"`
	// Snapshot returns the cell's writable layer as entries, and Restore applies
	// them to a fresh cell. Both act as root, and need no staged job.
	Snapshot bool `json:"snapshot,omitempty"`
	Restore  bool `json:"restore,omitempty"`
}

// Match finds all but folders. Its reply's body is Matches.
type Match struct {
	// Dir is where a relative Glob starts.
	Dir  string `json:"dir"`
	Glob string `json:"glob"`
	Most int    `json:"most"`
}

// Matches has paths that are relative if their glob was.
type Matches struct {
	Paths []string `json:"paths"`
	// Unsearched are the folders that could not be read.
	Unsearched map[string]*FileFault `json:"unsearched,omitempty"`
	// More says that the search stopped at its bound.
	More bool `json:"more,omitempty"`
}

// Read returns a regular file as its reply's body, and its mode in the reply.
type Read struct {
	Path string `json:"path"`
	// Most is the size above which the file is too large.
	Most int64 `json:"most"`
}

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
	Unreadable FileProblem = "unreadable"
)

// FileFault is the failure of a file call in a cell that is itself sound.
type FileFault struct {
	Problem FileProblem `json:"problem"`
	Reason  string      `json:"reason"`
}

func (f *FileFault) Error() string { return f.Reason }
