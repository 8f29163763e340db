// Package wire is the protocol between a worker and the guest of a sandbox.
//
// A connection carries one request at a time, each answered by one reply. Calls
// that overlap use separate connections, and any connection may be replaced by
// a new one: the guest's state belongs to the cell, not to the connection.
// A job's streams are passed as descriptors, so they outlive connections.
package wire

import (
	"strconv"
	"time"

	"github.com/sandq/sandq/internal/pathrule"
)

// Version is the protocol's format version.
const Version = 1

// Paths inside a sandbox. A cell sees only an empty Home.
const (
	Home       = "/.sandq"
	GuestPath  = Home + "/guest"
	RunDir     = Home + "/run"
	SocketName = "guest.sock"
	LogName    = "guest.log"
	// CgroupDir is the sandbox's cgroup, read-only. Under cgroup v1 it has a folder for each of ShownControllers.
	CgroupDir = Home + "/cgroup"
)

// These are the children of a sandbox's cgroup.
const (
	GuestCgroup = "guest"
	JobCgroup   = "job"
)

// ShownControllers are those of cgroup v1 that a job can read. Java needs them all.
var ShownControllers = []string{"cpu", "cpuacct", "cpuset", "memory", "pids"}

// DiskDir returns where the guest mounts a scratch disk. A cell's writes go to its
// folder "upper", and the overlay uses its folder "work".
func DiskDir(id int) string { return Home + "/disk" + strconv.Itoa(id) }

// Request has at most one call set. With none it is a health check.
type Request struct {
	V int `json:"v"`
	// Descriptors counts the descriptors sent with the request.
	Descriptors int          `json:"descriptors,omitempty"`
	Prepare     *Prepare     `json:"prepare,omitempty"`
	Enter       *Enter       `json:"enter,omitempty"`
	Stage       *Stage       `json:"stage,omitempty"`
	Run         *Run         `json:"run,omitempty"`
	Warm        *Warm        `json:"warm,omitempty"`
	Kill        *Kill        `json:"kill,omitempty"`
	File        *FileCall    `json:"file,omitempty"`
	Session     *SessionCall `json:"session,omitempty"`
	// Listen opens this port on the present cell's loopback, unless it is open, and
	// sends the listener on the socket that the request carries.
	Listen int `json:"listen,omitempty"`
	// MountNamespace sends the sandbox's own mount namespace on the socket that the request carries.
	MountNamespace bool `json:"mount_namespace,omitempty"`
}

// Prepare destroys the present cell, empties its disk, and makes a new cell.
// The first time that it names a disk, it carries that disk's detached mount.
type Prepare struct {
	// Cell numbers the new cell. A request on a broken connection can arrive after
	// later ones, so a number that is not above the present cell's does nothing.
	Cell int `json:"cell"`
	Disk int `json:"disk"`
	// Base names a disk that is not emptied. The new cell then waits for an Enter.
	Base int `json:"base,omitempty"`
	// Prestage, which has no files, is staged in advance. The cell stays fresh, and
	// takes another Stage, or a Run without one.
	Prestage *Stage `json:"likely,omitempty"`
	// Drop names disks to unmount, whatever they hold.
	Drop []int `json:"drop,omitempty"`
	// NewCgroup says that the job's cgroup has been replaced since the last Prepare.
	NewCgroup bool `json:"new_cgroup,omitempty"`
}

// Enter makes the cell of a Prepare that had a Base, with the last job staged. It
// carries the detached mount of the cell's root. A repeat does nothing.
type Enter struct {
	Cell int `json:"cell"`
}

// Stage writes a job's files into a fresh cell, or adds files to the cell of a later step. The request
// is followed by the bytes of each of Files and then of Program, with no framing.
type Stage struct {
	// Cell is the number that Prepare gave. Any other cell is left untouched.
	Cell int `json:"cell"`
	// FromSnapshot says that the cell has the files of a snapshot.
	FromSnapshot bool   `json:"restored,omitempty"`
	User         string `json:"user"`
	// Workdir is absolute, and is made for the user if it is missing.
	Workdir string `json:"workdir"`
	// OwnWorkdir gives Workdir to the user even if it exists.
	OwnWorkdir bool   `json:"own_workdir,omitempty"`
	Cwd        string `json:"cwd"`
	Files      []File `json:"files,omitempty"`
	// Rules, unless nil, say where Files may go.
	Rules *pathrule.Rules `json:"rules,omitempty"`
	// Program never replaces a file: it takes a similar name if its own is taken.
	Program *File `json:"program,omitempty"`
}

// File is one file to write. Its path is absolute.
type File struct {
	Path string `json:"path"`
	Mode uint32 `json:"mode"`
	Size int64  `json:"size"`
}

// Run starts the staged job, and is answered when no process of the cell is
// left. A repeat with the same ID starts nothing and gets the same answer.
//
// It carries stdin, stdout and stderr; then the job's cgroup, which is its directory
// if Unified and else the tasks file of each hierarchy; and last an eventfd, for
// which the process waits before its exec.
type Run struct {
	ID   string   `json:"id"`
	Argv []string `json:"argv"`
	// Fallback replaces Argv[0] if that is not found.
	Fallback string        `json:"fallback,omitempty"`
	Env      []string      `json:"env"`
	Timeout  time.Duration `json:"timeout"`
	Unified  bool          `json:"unified,omitempty"`
	// Nested says that the last tasks file is of a cgroup below the job's. The process
	// joins it inside its cgroup namespace, whose root must be what the cell has mounted.
	Nested bool `json:"nested,omitempty"`
	// StackBytes is the soft limit of the process's stack.
	StackBytes uint64 `json:"stack_bytes,omitempty"`
	// Warm asks for a fork of the warm interpreter, if that is still there.
	Warm bool `json:"warm,omitempty"`
}

// Kill ends every process of a run. It does nothing to any other run.
type Kill struct {
	ID string `json:"id"`
}

// Reply answers any request.
type Reply struct {
	V int `json:"v"`
	// Fault says why the guest failed. The sandbox must not be used again.
	Fault string `json:"fault,omitempty"`
	// Ready says that a fresh cell is waiting.
	Ready bool `json:"ready,omitempty"`
	// Done says that a session call had its effect.
	Done    bool     `json:"done,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
	// Program is the path that Stage gave the program.
	Program   string     `json:"program,omitempty"`
	Exit      *Exit      `json:"exit,omitempty"`
	FileFault *FileFault `json:"file_fault,omitempty"`
	Usage     *Usage     `json:"usage,omitempty"`
	Warmed    *Warmed    `json:"warmed,omitempty"`
}

// Subject is the part of a job that a refusal is about.
type Subject string

// The subjects of refusals.
const (
	SubjectUser Subject = "user"
	SubjectCwd  Subject = "cwd"
	SubjectFile Subject = "file"
)

// Refusal says why a job cannot be staged in a cell that is itself sound.
type Refusal struct {
	Subject Subject `json:"subject"`
	Name    string  `json:"name"`
	Reason  string  `json:"reason"`
	// Rule names the path rule that denied a file, if one did.
	Rule string `json:"rule,omitempty"`
}

func (r *Refusal) Error() string { return string(r.Subject) + " " + r.Name + ": " + r.Reason }

// Exit is how the job's first process ended.
type Exit struct {
	// Code is meaningful when Signal is 0.
	Code   int `json:"code"`
	Signal int `json:"signal,omitempty"`
	// TimedOut and Killed say that the deadline, or a Kill, ended the process.
	TimedOut bool          `json:"timed_out,omitempty"`
	Killed   bool          `json:"killed,omitempty"`
	Wall     time.Duration `json:"wall"`
	// MaxRSS is the peak of the largest process, for kernels whose cgroups keep no peak.
	MaxRSS int64 `json:"max_rss"`
	// Warm says that the process was a fork of the warm interpreter.
	Warm bool `json:"warm,omitempty"`
}
