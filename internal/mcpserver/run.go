package mcpserver

import (
	"context"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/api"
)

// maxFigures is how many of a call's figures a reply shows.
const maxFigures = 8

type commandInput struct {
	Command  string  `json:"command" jsonschema:"A bash script. Each call is a new shell, so cd and export do not last. End a server's line with & to leave it running."`
	Stdin    string  `json:"stdin,omitempty" jsonschema:"Its standard input."`
	Cwd      string  `json:"cwd,omitempty" jsonschema:"The folder to start in."`
	TimeoutS float64 `json:"timeout_s,omitempty" jsonschema:"Seconds after which it is killed."`
}

type pythonInput struct {
	Code     string  `json:"code" jsonschema:"Python source. The value of a last expression is shown."`
	TimeoutS float64 `json:"timeout_s,omitempty" jsonschema:"Seconds after which it is interrupted."`
}

func (s *Server) addRunTools() {
	addTool(s, &mcp.Tool{Name: "run_command", Description: "Run a shell command in the sandbox, and get its exit code and output. Several can run at once."},
		func(ctx context.Context, box sandbox, in commandInput) (reply, error) {
			return box.run(ctx, api.JobRequest{Shell: &in.Command, Parallel: true, Stdin: in.Stdin, Cwd: in.Cwd, Limits: api.Limits{TimeoutS: in.TimeoutS}})
		})
	addTool(s, &mcp.Tool{Name: "run_python", Description: "Run Python in the sandbox. Variables and imports last between calls, and matplotlib figures come back as images."},
		func(ctx context.Context, box sandbox, in pythonInput) (reply, error) {
			// Parallel code would not have the session's variables.
			return box.run(ctx, api.JobRequest{Code: &in.Code, Limits: api.Limits{TimeoutS: in.TimeoutS}})
		})
}

func (b sandbox) run(ctx context.Context, request api.JobRequest) (reply, error) {
	request.ID, request.Session, request.Keep = api.NewID(), b.id, api.KeepEnds
	job, err := b.client.Run(ctx, request)
	if ctx.Err() != nil {
		canceling, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		job, _ = b.client.Cancel(canceling, request.ID) // it may never have been accepted
		err = ctx.Err()
	}
	if job != nil && job.StateReset {
		b.notices.add(resetNotice(&request))
	}
	if err != nil {
		return reply{}, err
	}
	if job.Error != nil {
		return reply{}, job.Error
	}
	r := text("%s", b.describe(job))
	r.failed = job.Status != api.StatusSucceeded
	for _, figure := range job.Figures[:min(len(job.Figures), maxFigures)] {
		if len(figure.PNG) <= maxImageBytes {
			r.content = append(r.content, &mcp.ImageContent{Data: figure.PNG, MIMEType: "image/png"})
		}
	}
	if left := len(job.Figures) - (len(r.content) - 1); left > 0 {
		r.content = append(r.content, text("%d figures were too many or too large to show.", left).content...)
	}
	return r, nil
}

func (b sandbox) describe(job *api.Job) string {
	var out strings.Builder
	switch {
	case job.Status == api.StatusTimedOut:
		out.WriteString("timed out: give a larger timeout_s, or run it in the background")
	case job.Status == api.StatusOutOfMemory:
		out.WriteString("killed for using too much memory")
	case job.Status == api.StatusCanceled || job.ExitCode == nil:
		out.WriteString(string(job.Status))
	default:
		fmt.Fprintf(&out, "exit code %d", *job.ExitCode)
	}
	if job.OutputLost {
		out.WriteString("\nSome of the output was lost.")
	}
	section := func(name string, data []byte, partial bool) {
		if len(data) > 0 {
			fmt.Fprintf(&out, "\n%s:\n%s", name, strings.TrimSuffix(excerpt(data, b.maxOutput, partial), "\n"))
		}
	}
	section("stdout", job.RawStdout(), job.StdoutTruncated)
	section("stderr", job.RawStderr(), job.StderrTruncated)
	if job.Value != nil {
		section("value", []byte(*job.Value), false)
	}
	return out.String()
}
