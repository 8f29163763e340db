package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/sandboxfusion"
	"github.com/sandq/sandq/internal/queue"
)

// sandboxFusionRoutes also take the token in the path, because that protocol's
// clients have no setting but a URL. So no request's path may ever be logged.
func sandboxFusionRoutes() (routes []route) {
	token := param{inPath, "token", "string", "The caller's token, percent-encoded."}
	named := param{inPath, "template", "string", "The template to run in."}
	within := param{inQuery, "start_within_s", "integer", "How long the job may wait to start. Default: 8, plus compile_timeout if there is no build."}
	for _, form := range []struct {
		prefix, id string
		params     []param
	}{
		{"", "", nil},
		{"/sandboxfusion/{token}", "WithToken", []param{token}},
		{"/sandboxfusion/{token}/{template}", "InTemplate", []param{token, named}},
	} {
		run := route{
			method: http.MethodPost, path: form.prefix + "/run_code", id: "runCode" + form.id,
			summary: "Run a program as SandboxFusion does. HTTP 504 means that it never started",
			params:  append([]param{within}, form.params...), body: sandboxfusion.RunCodeRequest{}, reply: sandboxfusion.RunCodeReply{},
			scope: api.ScopeJobs, handle: (*call).runCode,
		}
		ping := route{
			method: http.MethodGet, path: form.prefix + "/v1/ping", id: "ping" + form.id, summary: `Answers "pong", as SandboxFusion does`,
			params: form.params, reply: "", public: true, handle: func(c *call) error { return c.reply("pong", nil) },
		}
		if form.prefix == "" {
			run.params = append(run.params, param{inQuery, named.name, named.kind, named.doc})
		} else {
			run.tokenInPath, ping.tokenInPath, ping.public, ping.scope = true, true, false, api.ScopeRead
		}
		routes = append(routes, run, ping)
	}
	return routes
}

func (c *call) runCode() error {
	within, err := c.number("start_within_s", 0, 24*60*60)
	if err != nil {
		return err
	}
	var request sandboxfusion.RunCodeRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	entry, refusal := c.catalog.find(cmp.Or(c.r.PathValue("template"), c.query.Get("template"), request.Template(c.current().Templates)))
	if refusal != nil {
		return refusal
	}
	run := sandboxfusion.Run{
		Jobs: tenantJobs{c.Service, c.caller.Tenant}, Request: &request, Template: &entry.template, StartWithin: time.Duration(within) * time.Second,
	}
	reply, err := run.Do(c.ctx)
	if unstarted, ok := errors.AsType[sandboxfusion.NotStarted](err); ok {
		writeJSON(c.w, http.StatusGatewayTimeout, api.ErrorBody{Error: unstarted.Cause})
		return nil
	}
	return c.reply(reply, err)
}

// tenantJobs is a sandboxfusion.Jobs.
type tenantJobs struct {
	service *Service
	tenant  string
}

func (t tenantJobs) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return t.service.Explain(ctx, err)
}

func (t tenantJobs) Ready(ctx context.Context) error {
	if t.service.backend.Ping(ctx) != nil {
		return api.NewError(api.CodeUnavailable, "Redis or NATS does not answer").Suggest("Send the request again.")
	}
	return nil
}

func (t tenantJobs) Submit(ctx context.Context, request *api.JobRequest) error {
	_, err := t.service.Submit(ctx, t.tenant, request, View{Buffered: true})
	return t.explain(ctx, err)
}

func (t tenantJobs) Await(ctx context.Context, id string) (*api.Job, error) {
	job, err := t.service.Get(ctx, queue.Ref{Tenant: t.tenant, ID: id}, View{Wait: maxWait, Output: true})
	return job, t.explain(ctx, err)
}

func (t tenantJobs) Cancel(ctx context.Context, id string) error {
	_, err := t.service.Cancel(ctx, queue.Ref{Tenant: t.tenant, ID: id}, View{})
	return t.explain(ctx, err)
}

func (t tenantJobs) ReadBlob(ctx context.Context, digest string) (data []byte, err error) {
	content, size, err := t.service.blobs.Open(ctx, t.tenant, digest)
	if err == nil {
		err = callOf(ctx).out.reserve(ctx, size)
	}
	if err == nil {
		data, err = io.ReadAll(content)
	}
	return data, t.explain(ctx, err)
}
