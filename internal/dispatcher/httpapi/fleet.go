package httpapi

import (
	"context"
	"net/http"
	"strconv"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type fleetHandlers struct{ fleet *control.Fleet }

func (h fleetHandlers) routes() []router.Route {
	id := router.InPath("id", "string", "The worker's id.")
	endSessions := router.InQuery("end_sessions", "boolean", "With true, its sessions hibernate now, and their running jobs are canceled. Else each hibernates at a quiet moment.")
	return []router.Route{
		{
			Method: http.MethodGet, Path: "/v1/status", Op: control.GetStatus, Summary: "Describe the load of the whole fleet",
			Reply: api.FleetStatus{}, Handle: replyWith(h.fleet.Status),
		},
		{
			Method: http.MethodGet, Path: "/v1/status/history", Op: control.GetHistory, Summary: "List samples of that load from the last 10 minutes",
			Reply: api.FleetHistory{}, Handle: replyWith(h.fleet.History),
		},
		{
			Method: http.MethodGet, Path: "/v1/workers", Op: control.ListWorkers, Summary: "List live workers",
			Reply: api.WorkerList{}, Handle: replyWith(h.fleet.Workers),
		},
		{
			Method: http.MethodGet, Path: "/v1/workers/{id}", Op: control.GetWorker, Summary: "Get a live worker",
			Params: []router.Param{id}, Reply: api.Worker{}, Handle: replyByPath("id", h.fleet.Worker),
		},
		{
			Method: http.MethodPost, Path: "/v1/workers/{id}/drain", Op: control.DrainWorker, Summary: "Have a worker finish its jobs, and take no more",
			Params: []router.Param{id, endSessions}, Reply: api.Worker{}, Handle: h.drain,
		},
		{
			Method: http.MethodPost, Path: "/v1/workers/{id}/resume", Op: control.ResumeWorker, Summary: "Have a drained worker take jobs again",
			Params: []router.Param{id}, Reply: api.Worker{}, Handle: replyByPath("id", h.fleet.Resume),
		},
	}
}

func (h fleetHandlers) drain(ctx context.Context, r *router.Request) error {
	text := r.Query.Get("end_sessions")
	endSessions, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return api.Invalid("end_sessions", "is %s", api.Quote(text)).Suggest("Use true or false.")
	}
	return r.Reply(h.fleet.Drain(ctx, r.Caller, r.PathValue("id"), endSessions))
}
