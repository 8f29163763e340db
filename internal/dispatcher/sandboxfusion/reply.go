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
	ReturnCode    *int     `json:"return_code" doc:"Null after a timeout. 128+n after signal n."`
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
	if job.Status == api.StatusSucceeded {
		reply.Status = success
	}
	var notes []string
	result := func(what string, step *api.Step) *CommandResult {
		c := &CommandResult{Status: finished, ExecutionTime: step.RunMS / 1000, ReturnCode: &step.ExitCode, Stdout: step.Stdout, Stderr: step.Stderr}
		switch step.Status {
		case api.StatusTimedOut:
			c.Status, c.ReturnCode = timeLimitExceeded, nil
		case api.StatusOutOfMemory:
			// Callers read a failure from the code, which is 0 if only a child was killed.
			c.ReturnCode, notes = new(cmp.Or(step.ExitCode, 137)), append(notes, what+" ran out of memory")
		}
		if step.StdoutTruncated || step.StderrTruncated {
			notes = append(notes, what+" printed more than the template's output_bytes")
		}
		return c
	}
	if job.Build != nil {
		reply.CompileResult = result("the build", job.Build)
	}
	if job.Build == nil || job.Build.Status == api.StatusSucceeded {
		reply.RunResult = result("the program", &api.Step{
			Status: job.Status, ExitCode: *cmp.Or(job.ExitCode, new(0)), RunMS: job.RunMS,
			Stdout: job.Stdout, Stderr: job.Stderr, StdoutTruncated: job.StdoutTruncated, StderrTruncated: job.StderrTruncated,
		})
	}
	files, omitted, err := r.fetch(ctx, job)
	if err != nil {
		return ourFailure(job.ID, "the job ran, but sandq cannot read a file of fetch_files: %v", err)
	}
	reply.Files, reply.Message = files, strings.Join(append(notes, omitted...), "; ")
	return reply
}

// programsDoing has the reasons for which a file is left out. Any other is our failure.
var programsDoing = []api.Code{
	api.CodePermissionDenied, api.CodeIsADirectory, api.CodeNotADirectory, api.CodeNotARegularFile,
	api.CodeFileTooLarge, api.CodeFileUnreadable, api.CodeLimitExceeded,
}

// fetch returns the files under the caller's own spelling of their paths, and why any that exist are left out.
func (r *Run) fetch(ctx context.Context, job *api.Job) (files map[string]string, omitted []string, err error) {
	files = map[string]string{}
	room := int64(maxFetchBytes)
	for _, name := range r.Request.FetchFiles {
		artifact, found := job.Outputs[path.Clean(name)]
		if !found {
			artifact, found = job.Outputs[globEscaper.Replace(name)] // a failure to search
		}
		switch _, done := files[name]; {
		case done || !found || artifact.Error != nil && artifact.Error.Code == api.CodeFileNotFound:
		case artifact.Error != nil && !slices.Contains(programsDoing, artifact.Error.Code):
			return nil, nil, artifact.Error
		case artifact.Error != nil:
			omitted = append(omitted, artifact.Error.Message)
		case *artifact.Size > room:
			omitted = append(omitted, fmt.Sprintf("%s would take files above %d MiB: get it as the blob %s", api.Quote(name), maxFetchBytes>>20, artifact.Blob))
		default:
			var content []byte
			if err := insist(ctx, func() (err error) {
				content, err = r.Jobs.ReadBlob(ctx, artifact.Blob)
				return err
			}); err != nil {
				return nil, nil, err
			}
			files[name], room = base64.StdEncoding.EncodeToString(content), room-*artifact.Size
		}
	}
	return files, omitted, nil
}
