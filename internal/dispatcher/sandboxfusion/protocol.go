package sandboxfusion

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
	"github.com/sandq/sandq/internal/template"
)

// tokenPrefix starts the paths that have the token, because this protocol's clients have no
// setting but a URL. So no request's path may ever be logged.
const tokenPrefix = "/sandboxfusion/"

type server struct{ control *control.Control }

// New returns the protocol.
func New(c *control.Control) router.Protocol {
	s := server{c}
	token := router.InPath("token", "string", "The caller's token, percent-encoded.")
	const templateDoc = "The template to run in."
	within := router.InQuery("start_within_s", "integer", "How long the job may wait to start. Default: 8, plus compile_timeout if there is no build.")
	var routes []router.Route
	for _, form := range []struct {
		prefix, suffix string
		params         []router.Param
	}{
		{"", "", nil},
		{tokenPrefix + "{token}", "WithToken", []router.Param{token}},
		{tokenPrefix + "{token}/{template}", "InTemplate", []router.Param{token, router.InPath("template", "string", templateDoc)}},
	} {
		hasToken := form.prefix != ""
		run := router.Route{
			Method: http.MethodPost, Path: form.prefix + "/run_code", Op: control.Operation{Name: "runCode" + form.suffix, Scope: api.ScopeJobs},
			Summary: "Run a program as SandboxFusion does. HTTP 504 means that it never started", TokenInPath: hasToken,
			Params: append([]router.Param{within}, form.params...), Body: RunCodeRequest{}, Reply: RunCodeReply{}, Handle: s.runCode,
		}
		if !hasToken {
			run.Params = append(run.Params, router.InQuery("template", "string", templateDoc))
		}
		routes = append(routes, run, router.Route{
			Method: http.MethodGet, Path: form.prefix + "/v1/ping", Op: control.Operation{Name: "ping" + form.suffix, Scope: api.ScopeRead},
			Summary: `Answers "pong", as SandboxFusion does`, TokenInPath: hasToken, Public: !hasToken,
			Params: form.params, Reply: "", Handle: ping,
		})
	}
	return router.Protocol{Routes: routes, RepairPath: s.repairPath}
}

func ping(_ context.Context, r *router.Request) error { return r.Reply("pong", nil) }

func (s server) runCode(ctx context.Context, r *router.Request) error {
	within, err := r.Number("start_within_s", 0, 24*60*60)
	if err != nil {
		return err
	}
	var request RunCodeRequest
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	t, err := s.template(ctx, r, &request)
	if err != nil {
		return err
	}
	jobs := callerJobs{control: s.control, caller: r.Caller, stored: r.ReleaseBody, fetchFiles: request.FetchFiles}
	run := Run{Jobs: jobs, Request: &request, Template: t, StartWithin: time.Duration(within) * time.Second}
	reply, err := run.Do(ctx)
	if unstarted, ok := errors.AsType[NotStarted](err); ok {
		r.ReplyWithStatus(http.StatusGatewayTimeout, api.ErrorBody{Error: unstarted.Cause})
		return nil
	}
	return r.Reply(reply, err)
}

func (s server) template(ctx context.Context, r *router.Request, request *RunCodeRequest) (*template.Template, error) {
	all, err := s.control.Templates.All(ctx, r.Caller)
	if err != nil {
		return nil, err
	}
	return s.control.Templates.Get(ctx, r.Caller, cmp.Or(r.PathValue("template"), r.Query.Get("template"), request.Template(all)))
}

func (s server) repairPath(ctx context.Context, path string) string {
	rest, found := strings.CutPrefix(path, tokenPrefix)
	if !found {
		return ""
	}
	for _, operation := range []string{"/run_code", "/v1/ping"} {
		if parameters, found := strings.CutSuffix(rest, operation); found {
			token, template := s.splitToken(ctx, parameters)
			return tokenPrefix + router.EscapeSlashes(token) + template + operation
		}
	}
	return ""
}

// splitToken takes TOKEN or TOKEN/TEMPLATE. The template keeps its slash.
func (s server) splitToken(ctx context.Context, parameters string) (token, template string) {
	last := strings.LastIndexByte(parameters, '/')
	if last < 0 {
		return parameters, ""
	}
	if whole, err := url.PathUnescape(parameters); err == nil {
		if _, err := s.control.Access.Authenticate(ctx, whole, ""); err == nil {
			return parameters, ""
		}
	}
	return parameters[:last], parameters[last:]
}

// callerJobs is the Jobs of one request.
type callerJobs struct {
	control *control.Control
	caller  *control.Caller
	// stored gives back the memory that is reserved for the request's body.
	stored     func()
	fetchFiles []string
}

func (c callerJobs) Ready(ctx context.Context) error {
	if c.control.Fleet.Ready(ctx) != nil {
		return api.NewError(api.CodeUnavailable, "Redis or NATS does not answer").Suggest("Send the request again.")
	}
	return nil
}

func (c callerJobs) Submit(ctx context.Context, request *api.JobRequest) error {
	_, err := c.control.Jobs.Submit(ctx, c.caller, request, control.SubmitOptions{Buffered: true, Stored: c.stored})
	return err
}

func (c callerJobs) Await(ctx context.Context, id string) (*api.Job, error) {
	view := control.View{Wait: control.MaxWait, Output: true}
	if len(c.fetchFiles) > 0 {
		view.FileBytes = func(outputs map[string]api.Artifact) int64 { return fetchBytes(c.fetchFiles, outputs) }
	}
	c.caller.Reply().Release() // an earlier try may have failed after it reserved
	return c.control.Jobs.Get(ctx, c.caller, id, view)
}

func (c callerJobs) Cancel(ctx context.Context, id string) error {
	_, err := c.control.Jobs.Cancel(ctx, c.caller, id, control.View{})
	return err
}

func (c callerJobs) ReadBlob(ctx context.Context, digest string) ([]byte, error) {
	return c.control.Blobs.ReadOutputFile(ctx, c.caller, digest)
}
