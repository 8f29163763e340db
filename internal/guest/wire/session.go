package wire

// SessionCall is about a cell that is kept across jobs. With no operation set, it
// makes the present cell one, whose user is that of its staged job. From then on
// the cell takes any number of Stage requests, and no Prepare or Run.
//
// Each call is safe to repeat, apart from Signal, PassFDs and Dial.
type SessionCall struct {
	// Run is the id of the run that Start, Wait, Signal, Resize and PassFDs are about.
	Run   string `json:"run,omitempty"`
	Start *Start `json:"start,omitempty"`
	// Wait is answered when the run's first process has ended.
	Wait bool `json:"wait,omitempty"`
	// Signal goes to the run's process group, or with FirstOnly to its first process.
	Signal    int     `json:"signal,omitempty"`
	FirstOnly bool    `json:"alone,omitempty"`
	Resize    *Window `json:"resize,omitempty"`
	// PassFDs passes the request's descriptors to a resident run.
	PassFDs bool `json:"hand,omitempty"`
	// Merged says that the stdout and stderr of a Start or a PassFDs are one pipe.
	Merged bool `json:"merged,omitempty"`
	// Flush is answered when a guest under gVisor has passed on all output so far.
	Flush bool `json:"flush,omitempty"`
	// Drain has the request's pipes read and discarded until their writers are gone.
	Drain bool `json:"drain,omitempty"`
	// Keep names a run whose pipes the guest is to hold open while no worker does. The request's descriptors
	// replace any that it holds. The reply has Done if the guest can do that.
	Keep string `json:"keep,omitempty"`
	// Return sends one of those pipes on the socket that the request carries.
	Return *KeptPipe `json:"return,omitempty"`
	// Remove deletes a program that Stage wrote, unless it has changed.
	Remove string `json:"remove,omitempty"`
	// Dial connects to a port on the cell's loopback. After a reply with Done, the
	// connection carries that one's bytes.
	Dial int `json:"dial,omitempty"`
	// Processes and Show are for a direct guest.
	Processes ProcessOp    `json:"tend,omitempty"`
	Show      *ShownLimits `json:"show,omitempty"`
}

// KeptPipe is one of the descriptors of a Keep.
type KeptPipe struct {
	Run   string `json:"run"`
	Index int    `json:"index"`
}

// Start starts a process beside the cell's others, with the descriptors of a Run
// but for the eventfd.
// Its timeout, unless that is 0, kills its process group.
type Start struct {
	Process Run    `json:"process"`
	User    string `json:"user"`
	Cwd     string `json:"cwd"`
	// Terminal puts a pseudo-terminal between the process and its stdin and stdout.
	Terminal *Window `json:"terminal,omitempty"`
	// Resident makes its stdin a socket, on which PassFDs sends.
	Resident bool `json:"resident,omitempty"`
	// PIDs is the limit that a direct guest sets. It gets no descriptors of cgroups.
	PIDs int64 `json:"pids,omitempty"`
}

// Window is the size of a terminal.
type Window struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}
