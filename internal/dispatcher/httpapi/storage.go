package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type storageHandlers struct{ storage *control.Storage }

func (h storageHandlers) routes() []router.Route {
	return []router.Route{
		{
			Method: http.MethodGet, Path: "/v1/usage", Op: control.GetUsage, Summary: "Get totals by tenant and day, and what is stored now",
			Params: []router.Param{
				router.InQuery("from", "string", "The first day, as YYYY-MM-DD in UTC. Default: 29 days before the last."),
				router.InQuery("to", "string", "The last day. Default: today."),
				router.InQuery("tenant", "string", "Another tenant than the token's, or * for all. It needs the admin scope."),
			},
			Reply: api.Usage{}, Handle: h.usage,
		},
		{
			Method: http.MethodPost, Path: "/v1/purge", Op: control.Purge, Summary: "Delete output, batches, snapshots and blobs by their age",
			Body: api.PurgeRequest{}, Reply: api.Purged{}, Handle: h.purge,
		},
	}
}

func (h storageHandlers) usage(ctx context.Context, r *router.Request) error {
	return r.Reply(h.storage.Usage(ctx, r.Caller, control.UsageQuery{Tenant: r.Query.Get("tenant"), From: r.Query.Get("from"), To: r.Query.Get("to")}))
}

func (h storageHandlers) purge(ctx context.Context, r *router.Request) error {
	var request api.PurgeRequest
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.storage.Purge(ctx, r.Caller, request))
}
