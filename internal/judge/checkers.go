//go:build linux

package judge

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

var errCanceled = errors.New("the job was canceled")

// Sandbox is the part of a runner.Sandbox that a checker or an interactor needs.
type Sandbox interface {
	Stage(context.Context, *runner.Job) error
	Restage(context.Context, *runner.Job) error
	Run(context.Context, runner.Streams) (runner.Outcome, error)
	Files() runner.Files
}

// Checkers is what a job needs to run its checker and its interactor.
type Checkers struct {
	// Sandboxes has a fresh one for each of the spec's JudgePrograms. No job's program ever runs in them.
	Sandboxes []Sandbox
	// Permit returns nil once the job may start.
	Permit func() error
	Builds *BuildCache
	// Builds are shared only among jobs that have the same Tenant and ImageDigest.
	Tenant, ImageDigest string
	// Dir takes the output that waits for the checker.
	Dir string
}

// judges are a job's checker and interactor, built and staged. Either may be nil.
type judges struct {
	checker, interactor *judgeProgram
	// time is how long they have run while the job's program did not.
	time  time.Duration
	dir   string
	spool *spool
}

// prepare returns judges that need a close, also after an error. c may be nil.
func (c *Checkers) prepare(ctx context.Context, plan Plan) (*judges, error) {
	j := new(judges)
	if c == nil {
		return j, nil
	}
	j.dir = c.Dir
	if err := c.Permit(); err != nil {
		return j, err
	}
	for i, spec := range plan.Spec.JudgePrograms() {
		program := &judgeProgram{role: "checker", plan: plan, spec: spec, sandbox: c.Sandboxes[i]}
		if spec == plan.Spec.Checker {
			j.checker = program
		} else {
			program.role = "interactor"
			j.interactor = program
		}
		if err := program.install(ctx, c.Builds, program.buildKey(c.Tenant, c.ImageDigest)); err != nil {
			return j, err
		}
	}
	return j, nil
}

// check has the checker judge a case's output.
func (j *judges) check(ctx context.Context, c *queue.Case, output *io.SectionReader) (ruling, error) {
	started := time.Now()
	defer func() { j.time += time.Since(started) }()
	var streams runner.Streams
	var outputFile []runner.File
	if j.checker.protocol().outputOnStdin {
		streams.Stdin, streams.StdinBytes = output, output.Size()
	} else {
		outputFile = []runner.File{sectionFile(outputPath, 0o644, output)}
	}
	if err := j.checker.stageCase(ctx, c, j.checker.limits(), outputFile...); err != nil {
		return ruling{}, err
	}
	return j.checker.run(ctx, streams)
}

// emptySpool returns the job's one spool, without content.
func (j *judges) emptySpool() (_ *spool, err error) {
	if j.spool == nil {
		j.spool, err = newSpool(j.dir)
		return j.spool, err
	}
	j.spool.size = 0
	return j.spool, j.spool.err
}

func (j *judges) close() {
	if j.spool != nil {
		_ = j.spool.file.Close()
	}
}

// spool keeps bytes in a file of the worker's that has no name. It notes a failure in err, and does not return it.
type spool struct {
	file *os.File
	size int64
	err  error
}

func newSpool(dir string) (*spool, error) {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	return &spool{file: file}, nil
}

func (s *spool) Write(p []byte) (int, error) {
	if s.err == nil {
		_, s.err = s.file.WriteAt(p, s.size)
		s.size += int64(len(p))
	}
	return len(p), nil
}

func (s *spool) content() *io.SectionReader { return io.NewSectionReader(s.file, 0, s.size) }

// sectionFile can be opened any number of times.
func sectionFile(path string, mode uint32, content *io.SectionReader) runner.File {
	open := func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(content, 0, content.Size())), nil
	}
	return runner.File{Path: path, Mode: mode, Size: content.Size(), Open: open}
}

// readFile returns an *api.Error if the file is missing or too large.
func readFile(ctx context.Context, files runner.Files, name string, maxBytes int64) ([]byte, error) {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	var content bytes.Buffer
	_, err := files.ReadFile(ctx, name, maxBytes, &content)
	return content.Bytes(), err
}
