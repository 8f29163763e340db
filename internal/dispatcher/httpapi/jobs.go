package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type jobHandlers struct{ jobs *control.Jobs }

func (h jobHandlers) routes() []router.Route {
	return []router.Route{
		{
			Method: http.MethodPost, Path: "/v1/jobs", Op: control.SubmitJob, Summary: "Submit a job, or find the same one from before",
			Params: []router.Param{waitParam, outputParam}, Body: api.JobRequest{}, Reply: api.Job{}, Handle: h.submit,
		},
		{
			Method: http.MethodGet, Path: "/v1/jobs", Op: control.ListJobs, Summary: "List jobs, newest first",
			Params: []router.Param{
				router.InQuery("limit", "integer", "The most jobs in the page, up to 500. Default: 50."),
				cursorParam,
				statusParam,
				router.InQuery("search", "string", "Only jobs whose id or name has this text, in any case."),
				router.InQuery("label", "string", "Only jobs with this label, as KEY=VALUE, or as KEY for any value."),
				router.InQuery("batch", "string", "Only the jobs of the batch with this id."),
			},
			Reply: api.JobList{}, Handle: h.list,
		},
		{
			Method: http.MethodGet, Path: "/v1/jobs/{id}", Op: control.GetJob, Summary: "Get a job",
			Params: []router.Param{jobParam, waitParam, outputParam}, Reply: api.Job{}, Handle: replyWithJob(h.jobs.Get),
		},
		{
			Method: http.MethodDelete, Path: "/v1/jobs/{id}", Op: control.DeleteJob, Summary: "Delete the output, case results and output files of a final job",
			Params: []router.Param{jobParam}, Reply: api.JobInfo{}, EndsWork: true, Handle: replyByPath("id", h.jobs.Delete),
		},
		{
			Method: http.MethodGet, Path: "/v1/jobs/{id}/events", Op: control.FollowJob,
			Summary: `Stream "output" events (OutputEvent) and then one "result" event (JobInfo)`,
			Params:  []router.Param{jobParam, router.InHeader("Last-Event-ID", "string", "The id of the last event received, to resume after it.")},
			Reply:   eventStream, Handle: h.follow,
		},
		{
			Method: http.MethodPost, Path: "/v1/jobs/{id}/cancel", Op: control.CancelJob, Summary: "Cancel a job",
			Params: []router.Param{jobParam, waitParam, outputParam}, Reply: api.Job{}, EndsWork: true, Handle: replyWithJob(h.jobs.Cancel),
		},
		{
			Method: http.MethodGet, Path: "/v1/jobs/{id}/waiting", Op: control.GetWaiting, Summary: "Say why a job has not started",
			Params: []router.Param{jobParam}, Reply: api.Waiting{}, Handle: replyByPath("id", h.jobs.Waiting),
		},
	}
}

func (h jobHandlers) submit(ctx context.Context, r *router.Request) error {
	view, err := readView(r)
	if err != nil {
		return err
	}
	var request api.JobRequest
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.jobs.Submit(ctx, r.Caller, &request, control.SubmitOptions{View: view, Stored: r.ReleaseBody}))
}

func replyWithJob(method func(context.Context, *control.Caller, string, control.View) (*api.Job, error)) router.Handler {
	return func(ctx context.Context, r *router.Request) error {
		view, err := readView(r)
		if err != nil {
			return err
		}
		return r.Reply(method(ctx, r.Caller, r.PathValue("id"), view))
	}
}

func (h jobHandlers) list(ctx context.Context, r *router.Request) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	return r.Reply(h.jobs.List(ctx, r.Caller, readJobFilter(r), page))
}

func readJobFilter(r *router.Request) control.JobFilter {
	return control.JobFilter{Status: api.Status(r.Query.Get("status")), Text: r.Query.Get("search"), Label: r.Query.Get("label"), Batch: r.Query.Get("batch")}
}
