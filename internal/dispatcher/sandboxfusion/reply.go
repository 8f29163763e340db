package sandboxfusion

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// maxFetchBytes bounds the files of one reply, which is built in memory.
const maxFetchBytes = 32 << 20

// exitOutputLimit is the code of a program that passes a judge's limit on output, and
// gets SIGXFSZ. Some callers read nothing but the code and stdout.
const exitOutputLimit = 128 + 25

// The protocol's statuses, of a reply and of a command.
const (
	success      = "Success"
	failed       = "Failed"
	sandboxError = "SandboxError"

	finished          = "Finished"
	timeLimitExceeded = "TimeLimitExceeded"
)

// RunCodeReply is what became of a program.
type RunCodeReply struct {
	Status          string            `json:"status" enum:"Success,Failed,SandboxError" doc:"SandboxError is sandq's failure, never the program's."`
	Message         string            `json:"message"`
	CompileResult   *CommandResult    `json:"compile_result"`
	RunResult       *CommandResult    `json:"run_result"`
	ExecutorPodName *string           `json:"executor_pod_name" doc:"The worker."`
	Files           map[string]string `json:"files" doc:"Those of fetch_files that exist, in base64."`
	JobID           string            `json:"job_id" doc:"For GET /v1/jobs/{id}."`
}

// CommandResult is the outcome of the build or of the run.
type CommandResult struct {
	_             struct{} `nullable:"true"`
	Status        string   `json:"status" enum:"Finished,TimeLimitExceeded"`
	ExecutionTime float64  `json:"execution_time" doc:"Seconds."`
	ReturnCode    *int     `json:"return_code" doc:"Null after a timeout. 128+n after signal n. 153 in place of 0 if the run's output is cut."`
	Stdout        string   `json:"stdout"`
	Stderr        string   `json:"stderr"`
}

func ourFailure(id, format string, args ...any) *RunCodeReply {
	return &RunCodeReply{Status: sandboxError, Message: fmt.Sprintf(format, args...), JobID: id}
}

// reply describes a final job.
func (r *Run) reply(ctx context.Context, job *api.Job) *RunCodeReply {
	switch {
	case job.Error != nil && !job.Status.Verdict():
		return ourFailure(job.ID, "the job is %s: %v", job.Status, job.Error)
	case !job.Status.Verdict():
		return ourFailure(job.ID, "the job is %s", job.Status)
	case job.OutputLost:
		return ourFailure(job.ID, "the job ran, but sandq lost some of its output")
	}
	reply := &RunCodeReply{Status: failed, ExecutorPodName: &job.Worker, JobID: job.ID}
	var notes []string
	whole := true
	result := func(what string, step *api.Step, outputLimit int64) *CommandResult {
		c := &CommandResult{Status: finished, ExecutionTime: step.RunMS / 1000, ReturnCode: &step.ExitCode, Stdout: step.Stdout, Stderr: step.Stderr}
		switch step.Status {
		case api.StatusTimedOut:
			c.Status, c.ReturnCode = timeLimitExceeded, nil
		case api.StatusOutOfMemory:
			// Callers read a failure from the code, which is 0 if only a child was killed.
			c.ReturnCode, notes = new(cmp.Or(step.ExitCode, 137)), append(notes, what+" ran out of memory")
		}
		if step.StdoutTruncated || step.StderrTruncated {
			whole = false
			notes = append(notes, fmt.Sprintf("%s printed more than the limit of %d bytes, so its output is cut", what, outputLimit))
		}
		return c
	}
	outputLimit := r.Template.MaxLimits.OutputBytes
	if job.Build != nil {
		reply.CompileResult = result("the build", job.Build, min(outputLimit, api.MaxCasesOutput/2))
	}
	if job.Build == nil || job.Build.Status == api.StatusSucceeded {
		reply.RunResult = result("the program", &api.Step{
			Status: job.Status, ExitCode: *cmp.Or(job.ExitCode, new(0)), RunMS: job.RunMS,
			Stdout: job.Stdout, Stderr: job.Stderr, StdoutTruncated: job.StdoutTruncated, StderrTruncated: job.StderrTruncated,
		}, outputLimit)
		if job.Status == api.StatusSucceeded && (job.StdoutTruncated || job.StderrTruncated) {
			reply.RunResult.ReturnCode = new(exitOutputLimit)
		}
	}
	files, err := r.fetch(ctx, job)
	if err != nil {
		return ourFailure(job.ID, "the job ran, but sandq cannot read a file of fetch_files: %v", err)
	}
	if job.Status == api.StatusSucceeded && whole && len(files.omitted) == 0 {
		reply.Status = success
	}
	reply.Files, reply.Message = files.contents, strings.Join(slices.Concat(notes, files.omitted, files.notFiles), "; ")
	return reply
}

// The reasons for which a path is left out. Any other is our failure.
var (
	notAFile      = []api.Code{api.CodeIsADirectory, api.CodeNotADirectory, api.CodeNotARegularFile}
	programsDoing = []api.Code{api.CodePermissionDenied, api.CodeFileTooLarge, api.CodeFileUnreadable, api.CodeLimitExceeded}
)

// fetched is what became of fetch_files.
type fetched struct {
	// contents are in base64, under the caller's own spelling of their paths.
	contents map[string]string
	// omitted tells of the files that exist and are left out, and notFiles of paths that hold something else.
	omitted, notFiles []string
}

func findOutput(outputs map[string]api.Artifact, name string) (api.Artifact, bool) {
	if artifact, found := outputs[path.Clean(name)]; found {
		return artifact, true
	}
	artifact, found := outputs[globEscaper.Replace(name)] // a failure to search
	return artifact, found
}

// fetchBytes is the most that fetch reads of a job's outputs.
func fetchBytes(names []string, outputs map[string]api.Artifact) (size int64) {
	for _, name := range names {
		if artifact, _ := findOutput(outputs, name); artifact.Size != nil && *artifact.Size <= maxFetchBytes {
			size += *artifact.Size
		}
	}
	return min(size, maxFetchBytes)
}

func (r *Run) fetch(ctx context.Context, job *api.Job) (*fetched, error) {
	files := &fetched{contents: map[string]string{}}
	room := int64(maxFetchBytes)
	for _, name := range r.Request.FetchFiles {
		artifact, found := findOutput(job.Outputs, name)
		switch _, done := files.contents[name]; {
		case done || !found || artifact.Error != nil && artifact.Error.Code == api.CodeFileNotFound:
		case artifact.Error != nil && slices.Contains(notAFile, artifact.Error.Code):
			files.notFiles = append(files.notFiles, artifact.Error.Message)
		case artifact.Error != nil && slices.Contains(programsDoing, artifact.Error.Code):
			files.omitted = append(files.omitted, artifact.Error.Message)
		case artifact.Error != nil:
			return nil, artifact.Error
		case *artifact.Size > room:
			files.omitted = append(files.omitted,
				fmt.Sprintf("%s would take files above %d MiB: get it as the blob %s", api.Quote(name), maxFetchBytes>>20, artifact.Blob))
		default:
			var content []byte
			if err := retryPassing(ctx, func() (err error) {
				content, err = r.Jobs.ReadBlob(ctx, artifact.Blob)
				return err
			}); err != nil {
				return nil, err
			}
			files.contents[name], room = base64.StdEncoding.EncodeToString(content), room-*artifact.Size
		}
	}
	return files, nil
}
