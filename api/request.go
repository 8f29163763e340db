// Package api is sandq's public vocabulary: jobs, results, limits, error codes
// and the rules that a request must meet. It imports nothing else of sandq.
package api

// JobRequest asks for one command or program to be run. Exactly one of Argv,
// Shell, Code and Command must be set, unless it has Tests.
type JobRequest struct {
	ID       string `json:"id,omitempty" doc:"Idempotency key, per tenant: 1 to 64 of A-Z a-z 0-9 _ -. Generated when absent."`
	Name     string `json:"name,omitempty" doc:"Free text, echoed in the job."`
	Template string `json:"template,omitempty" doc:"The template to run in. Default: default."`
	Image    string `json:"image,omitempty" doc:"Replaces the template's image, where its images patterns allow."`
	Snapshot string `json:"snapshot,omitempty" doc:"The id or name of a snapshot whose template, image and files the job starts with."`

	Session    string    `json:"session,omitempty" doc:"The id of the session to run in, after the jobs that it was sent before."`
	Background bool      `json:"background,omitzero" doc:"Let the session's later jobs start without waiting for this one."`
	Parallel   bool      `json:"parallel,omitzero" doc:"Start at once, beside the session's other jobs. Python code then gets a process of its own, without the session's variables."`
	Terminal   *Terminal `json:"terminal,omitzero" doc:"Give a background job a pseudo-terminal."`

	Argv       []string `json:"argv,omitzero" doc:"A command and its arguments, run without a shell."`
	Shell      *string  `json:"shell,omitzero" doc:"A script for bash, or sh where the image has no bash."`
	Login      bool     `json:"login,omitzero" doc:"Run shell as a login shell, which reads the profile."`
	Code       *string  `json:"code,omitzero" doc:"The source of a program in language."`
	Language   string   `json:"language,omitempty" doc:"The language of code. Default: python."`
	BuildFlags []string `json:"build_flags,omitempty" doc:"Arguments to add to the language's build, such as -O0."`
	Warm       *bool    `json:"warm,omitzero" doc:"With false, Python starts afresh even where the template has a warm interpreter."`

	Command string         `json:"command,omitempty" doc:"The name of one of the template's named commands."`
	Args    map[string]any `json:"args,omitempty" doc:"The arguments of command, by name."`

	Stdin       string            `json:"stdin,omitempty" doc:"Standard input as text."`
	StdinBase64 []byte            `json:"stdin_base64,omitempty" doc:"Standard input as bytes."`
	StdinBlob   string            `json:"stdin_blob,omitempty" doc:"Standard input as the digest of an uploaded blob."`
	Env         map[string]string `json:"env,omitempty" doc:"Environment variables, with POSIX names."`
	Cwd         string            `json:"cwd,omitempty" doc:"The folder to start in, absolute or relative to the working folder."`
	User        string            `json:"user,omitempty" doc:"USER or USER:GROUP, by name or number."`
	Files       map[string]File   `json:"files,omitempty" doc:"Files to write first, by path: absolute or relative to the working folder."`

	Outputs []string `json:"outputs,omitempty" doc:"Globs of files to return as artifacts: absolute or relative to the working folder."`

	Cases         []Case   `json:"cases,omitzero" doc:"Run the program once for each, from the same clean state."`
	Compare       Compare  `json:"compare,omitempty" enum:"trim,exact,tokens,float,json" doc:"How a case's stdout is matched. Default: trim, or float with a tolerance, or json with call."`
	Tolerance     *float64 `json:"tolerance,omitzero" doc:"The absolute or relative error that numbers may have. An expected number that is written as an integer must also be matched to within less than 0.5. Default: 1e-6 with float, and else none."`
	IgnoreCase    bool     `json:"ignore_case,omitzero" doc:"Let upper and lower case match."`
	StopOnFailure bool     `json:"stop_on_failure,omitzero" doc:"Run no case after the first that does not pass."`

	Checker    *JudgeProgram `json:"checker,omitzero" doc:"A program that says whether a case's output is right, in place of compare."`
	Interactor *JudgeProgram `json:"interactor,omitzero" doc:"A program that talks to the job's over stdin and stdout, and judges it."`
	Call       string        `json:"call,omitempty" doc:"A function or Class.method of code, which each case calls with its args."`
	Tests      *Tests        `json:"tests,omitzero" doc:"Run pytest beside code, which is saved as main.py, or beside files."`

	Keep        Keep `json:"keep,omitempty" enum:"head,ends" doc:"What to keep of a stream that passes output_bytes. Default: head."`
	MergeStderr bool `json:"merge_stderr,omitzero" doc:"Send stderr to stdout, for one ordered log."`

	Labels       map[string]string `json:"labels,omitempty" doc:"Free pairs, echoed in the job."`
	Idempotent   bool              `json:"idempotent,omitzero" doc:"Allow another start after a failure of sandq's own."`
	Priority     Priority          `json:"priority,omitempty" enum:"high,normal,low" doc:"Default: normal."`
	StartWithinS float64           `json:"start_within_s,omitzero" doc:"Expire the job if it has not started within this many seconds."`
	RetentionS   float64           `json:"retention_s,omitzero" doc:"Delete its output, case results and output files this many seconds after its end, if the fleet keeps them longer."`
	Limits       Limits            `json:"limits,omitzero" doc:"Each absent limit takes the template's default."`
	BuildLimits  Limits            `json:"build_limits,omitzero" doc:"The limits of the language's build step, if it has one."`
}

// File is the content of one input file. Exactly one of Text, Base64 and Blob
// must be set.
type File struct {
	Text   *string `json:"text,omitzero" doc:"The content as text."`
	Base64 []byte  `json:"base64,omitzero" doc:"The content as bytes."`
	Blob   string  `json:"blob,omitempty" doc:"The digest of an uploaded blob."`
	Mode   string  `json:"mode,omitempty" doc:"Permission bits in octal. Default: 0644."`
}

// Priority orders a job against others that wait.
type Priority string

// The priorities.
const (
	PriorityHigh   Priority = "high"
	PriorityNormal Priority = "normal"
	PriorityLow    Priority = "low"
)

// Keep says which part of a stream survives the output limit.
type Keep string

// The ways to cut a stream.
const (
	KeepHead Keep = "head"
	KeepEnds Keep = "ends"
)

// DefaultTemplate is the template of a job that names none.
const DefaultTemplate = "default"

// DefaultLanguage is the language of code that names none.
const DefaultLanguage = "python"
