package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type resultHandlers struct{ results *control.Results }

func (h resultHandlers) routes() []router.Route {
	return []router.Route{{
		Method: http.MethodGet, Path: "/v1/results", Op: control.ListResults, Summary: "Read the final jobs outside batches, in the order in which they ended",
		Params: []router.Param{
			router.InQuery("cursor", "string", "The last page's next. Without it, the page starts with the oldest job that is kept."),
			router.InQuery("session", "string", "Only the jobs of the session with this id."),
			router.InQuery("limit", "integer", "The most jobs in the page, up to 500. Default: 50."),
			router.InQuery("wait", "string", "How long to wait if no job has ended after the cursor, such as 30s."),
			outputParam,
		},
		Reply: api.Results{}, Handle: h.list,
	}}
}

func (h resultHandlers) list(ctx context.Context, r *router.Request) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	view, err := readView(r)
	if err != nil {
		return err
	}
	return r.Reply(h.results.List(ctx, r.Caller, r.Query.Get("session"), page, view))
}
