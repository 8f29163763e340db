package queue

import (
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/pathrule"
)

// Spec is what a worker needs to run a job. It holds only what the caller gave:
// the template's revision has the rest.
type Spec struct {
	V int `json:"v"`
	// Whole names a blob that holds this spec, which was too large for Redis.
	Whole string `json:"whole,omitempty"`
	// CaseSet names a blob that holds a spec with only this one's cases, checker and interactor.
	// All jobs that solve one problem share it.
	CaseSet  string `json:"case_set,omitempty"`
	Revision string `json:"revision,omitempty"`
	Image    string `json:"image,omitempty"`
	// Snapshot names the blob of the files that a job without a session starts with.
	Snapshot string `json:"snapshot,omitempty"`

	Session    string        `json:"session,omitempty"`
	Parallel   bool          `json:"parallel,omitempty"`
	Background bool          `json:"background,omitempty"`
	Terminal   *api.Terminal `json:"terminal,omitempty"`

	Argv       []string `json:"argv,omitempty"`
	Shell      *Content `json:"shell,omitempty"`
	Login      bool     `json:"login,omitempty"`
	Code       *Content `json:"code,omitempty"`
	Language   string   `json:"language,omitempty"`
	BuildFlags []string `json:"build_flags,omitempty"`
	// Cold declines a warm interpreter.
	Cold bool `json:"cold,omitempty"`

	Stdin *Content          `json:"stdin,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	Cwd   string            `json:"cwd,omitempty"`
	User  string            `json:"user,omitempty"`
	Files []File            `json:"files,omitempty"`
	// Paths are the template's rules for Files and Outputs, as they were when the job was accepted.
	Paths *pathrule.Rules `json:"paths,omitempty"`

	// Buffered says that nobody watches the job's output live, so that its runtime
	// may buffer it as when writing to a file.
	Buffered bool `json:"buffered,omitempty"`

	Keep        api.Keep `json:"keep,omitempty"`
	MergeStderr bool     `json:"merge_stderr,omitempty"`
	Limits      Limits   `json:"limits"`
	BuildLimits *Limits  `json:"build_limits,omitempty"`

	Outputs       []string    `json:"outputs,omitempty"`
	Cases         []Case      `json:"cases,omitempty"`
	Compare       api.Compare `json:"compare,omitempty"`
	Tolerance     float64     `json:"tolerance,omitempty"`
	IgnoreCase    bool        `json:"ignore_case,omitempty"`
	StopOnFailure bool        `json:"stop_on_failure,omitempty"`

	Checker    *JudgeProgram `json:"checker,omitempty"`
	Interactor *JudgeProgram `json:"interactor,omitempty"`
	Call       string        `json:"call,omitempty"`
	Tests      *api.Tests    `json:"tests,omitempty"`
}

// judgingSpecVersion is that of a spec with a field that format 1 lacks. A worker that
// ignored such a field would give a wrong verdict, so it must refuse the job.
const judgingSpecVersion = 2

// JudgeProgram is a checker or an interactor.
type JudgeProgram struct {
	Code       Content      `json:"code"`
	Language   string       `json:"language,omitempty"`
	Files      []File       `json:"files,omitempty"`
	Protocol   api.Protocol `json:"protocol,omitempty"`
	Argv       []string     `json:"argv,omitempty"`
	BuildFlags []string     `json:"build_flags,omitempty"`
	MaxScore   float64      `json:"max_score,omitempty"`
	Limits     *Limits      `json:"limits,omitempty"`
}

// Case is one run of the program. With a call, Stdin has its arguments and Expected its value, as JSON.
type Case struct {
	Name     string            `json:"name,omitempty"`
	Stdin    *Content          `json:"stdin,omitempty"`
	Expected *Content          `json:"expected,omitempty"`
	Limits   *Limits           `json:"limits,omitempty"`
	Argv     []string          `json:"argv,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Files    []File            `json:"files,omitempty"`
}

// Content is bytes, given in place or as a blob of the job's tenant.
type Content struct {
	// Data is never left out, because msgpack would drop a Content that is all empty.
	Data []byte `json:"data"`
	Blob string `json:"blob,omitempty"`
}

// File is an input file.
type File struct {
	Path    string  `json:"path"`
	Mode    uint32  `json:"mode"`
	Content Content `json:"content"`
}

// Limits is api.Limits in a form that stores only the limits that are set.
type Limits struct {
	TimeoutS    float64 `json:"timeout_s,omitempty"`
	CPUTimeS    float64 `json:"cpu_time_s,omitempty"`
	CPUs        float64 `json:"cpus,omitempty"`
	MemoryMB    int64   `json:"memory_mb,omitempty"`
	DiskMB      int64   `json:"disk_mb,omitempty"`
	PIDs        int64   `json:"pids,omitempty"`
	OutputBytes int64   `json:"output_bytes,omitempty"`
	StackMB     int64   `json:"stack_mb,omitempty"`
}

// Or returns the limits that are set, with the rest from defaults. l may be nil.
func (l *Limits) Or(defaults api.Limits) api.Limits {
	if l == nil {
		return defaults
	}
	return api.Limits(*l).Or(defaults)
}

// JudgePrograms returns those of the checker and the interactor that the job has.
func (s *Spec) JudgePrograms() []*JudgeProgram {
	return slices.DeleteFunc([]*JudgeProgram{s.Checker, s.Interactor}, func(p *JudgeProgram) bool { return p == nil })
}

// CutCaseSet takes the cases, the checker and the interactor out of the spec, and returns them as a spec of their own.
func (s *Spec) CutCaseSet() *Spec {
	set := &Spec{Cases: s.Cases, Checker: s.Checker, Interactor: s.Interactor}
	s.Cases, s.Checker, s.Interactor = nil, nil, nil
	return set
}

// AddCaseSet undoes CutCaseSet.
func (s *Spec) AddCaseSet(set *Spec) {
	s.Cases, s.Checker, s.Interactor = set.Cases, set.Checker, set.Interactor
}

// fitsFormat1 reports whether a worker that knows only that format would run the job as asked.
func (s *Spec) fitsFormat1() bool {
	addsToJob := func(c Case) bool { return len(c.Argv)+len(c.Env)+len(c.Files) > 0 }
	return s.CaseSet == "" && s.Checker == nil && s.Interactor == nil && s.Call == "" && s.Tests == nil && len(s.BuildFlags) == 0 && !s.IgnoreCase &&
		s.Compare != api.CompareTokens && s.Compare != api.CompareJSON && !slices.ContainsFunc(s.Cases, addsToJob)
}

// Contents returns every content of the spec.
func (s *Spec) Contents() []*Content {
	contents := []*Content{s.Shell, s.Code, s.Stdin}
	addFiles := func(files []File) {
		for i := range files {
			contents = append(contents, &files[i].Content)
		}
	}
	addFiles(s.Files)
	for _, c := range s.Cases {
		contents = append(contents, c.Stdin, c.Expected)
		addFiles(c.Files)
	}
	for _, program := range s.JudgePrograms() {
		contents = append(contents, &program.Code)
		addFiles(program.Files)
	}
	return slices.DeleteFunc(contents, func(c *Content) bool { return c == nil })
}

// Blobs returns the digests that the spec names, each once.
func (s *Spec) Blobs() []string {
	var digests []string
	for _, content := range s.Contents() {
		if content.Blob != "" {
			digests = append(digests, content.Blob)
		}
	}
	if s.Snapshot != "" {
		digests = append(digests, s.Snapshot)
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

// Encode returns the spec's stored form.
func (s Spec) Encode() []byte {
	s.V = FormatVersion
	if !s.fitsFormat1() {
		s.V = judgingSpecVersion
	}
	return codec.MustMarshal(s)
}

// DecodeSpec reads a spec's stored form.
func DecodeSpec(data []byte) (*Spec, error) {
	spec := new(Spec)
	if err := codec.Unmarshal(data, spec); err != nil {
		return nil, err
	}
	return spec, codec.CheckVersion("the job", spec.V, judgingSpecVersion)
}
