package wire

// Warm starts the sandbox's warm interpreter, in place of any earlier one. It is
// the very command that its jobs have, stopped just before it would open their
// program. It holds nothing of any job.
type Warm struct {
	Argv []string `json:"argv"`
	// Env, if it has no PYTHONUNBUFFERED, also suits jobs that add PYTHONUNBUFFERED=1 to it.
	Env        []string `json:"env"`
	User       string   `json:"user"`
	Workdir    string   `json:"workdir"`
	StackBytes uint64   `json:"stack_bytes"`
	// Hidden modules are imported too, but a program sees none until it imports it.
	Hidden  []string `json:"hidden"`
	Preload []string `json:"preload"`
}

// Warmed answers a Warm.
type Warmed struct {
	// Failure says why there is no interpreter. The sandbox is still sound.
	Failure string `json:"failure,omitempty"`
	// Modules are the top-level names that the interpreter has imported or looked for.
	Modules []string `json:"modules,omitempty"`
	// DependsOnWorkdir says that any file in the working folder might have changed its start.
	DependsOnWorkdir bool `json:"entangled,omitempty"`
}
