package httpapi

import (
	"context"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
	"github.com/sandq/sandq/internal/strictjson"
)

type batchHandlers struct{ batches *control.Batches }

func (h batchHandlers) routes() []router.Route {
	id := router.InPath("id", "string", "The batch's id.")
	return []router.Route{
		{
			Method: http.MethodPost, Path: "/v1/batches", Op: control.CreateBatch, Summary: "Create a batch, or find the same one from before",
			Body: api.BatchRequest{}, Reply: api.Batch{}, Handle: h.create,
		},
		{
			Method: http.MethodGet, Path: "/v1/batches", Op: control.ListBatches, Summary: "List batches, newest first",
			Params: []router.Param{router.InQuery("limit", "integer", "The most batches in the page, up to 500. Default: 50."), cursorParam},
			Reply:  api.BatchList{}, Handle: h.list,
		},
		{
			Method: http.MethodPost, Path: "/v1/batches/check", Op: control.CheckRows, Summary: "Find the rows that would be refused, and queue nothing",
			Body: api.BatchCheck{}, Reply: api.BatchProblems{}, Handle: h.check,
		},
		{
			Method: http.MethodGet, Path: "/v1/batches/{id}", Op: control.GetBatch, Summary: "Get a batch",
			Params: []router.Param{
				id, router.InQuery("wait", "string", "How long to wait for the batch to be finished, such as 30s. More than 24h counts as 24h."),
				router.InQuery("check_templates", "boolean", "With true, fill changed_templates, and do not wait."),
			},
			Reply: api.Batch{}, Handle: h.get,
		},
		{
			Method: http.MethodDelete, Path: "/v1/batches/{id}", Op: control.DeleteBatch, Summary: "Delete a batch whose jobs are all final, with those jobs",
			Params: []router.Param{id}, Reply: api.Batch{}, EndsWork: true, Handle: replyByPath("id", h.batches.Delete),
		},
		{
			Method: http.MethodPost, Path: "/v1/batches/{id}/rows", Op: control.AppendRows, Summary: "Add rows to a batch, unless any has a fault",
			Params: []router.Param{id}, Body: api.BatchRows{}, Reply: api.Batch{}, Handle: h.append,
		},
		{
			Method: http.MethodPost, Path: "/v1/batches/{id}/close", Op: control.CloseBatch, Summary: "End the adding of rows",
			Params: []router.Param{id}, Reply: api.Batch{}, Handle: replyByPath("id", h.batches.Close),
		},
		{
			Method: http.MethodPost, Path: "/v1/batches/{id}/cancel", Op: control.CancelBatch, Summary: "Close a batch and cancel its jobs",
			Params: []router.Param{id}, Reply: api.Batch{}, EndsWork: true, Handle: replyByPath("id", h.batches.Cancel),
		},
		{
			Method: http.MethodPost, Path: "/v1/batches/{id}/retry", Op: control.RetryBatch, Summary: "Give a new job to each row that ended lost, error or expired, or without its output",
			Params: []router.Param{id}, Body: api.BatchRetry{}, Reply: api.Batch{}, Handle: h.retry,
		},
		{
			Method: http.MethodGet, Path: "/v1/batches/{id}/results", Op: control.GetBatchResults, Summary: "Get a page of a batch's final jobs",
			Params: []router.Param{
				id, cursorParam, outputParam,
				router.InQuery("limit", "integer", "The most jobs in the page, up to 1000. Default: 100. Large jobs make a page shorter."),
				router.InQuery("wait", "string", "How long to wait for a result if there is no new one, such as 30s. More than 24h counts as 24h."),
				router.InQuery("order", "string", "finish (the default): every job as it ends. line: each row's latest job, up to the first that is not final."),
				router.InQuery("status", "string", "Only jobs with one of these statuses, with commas between them."),
				router.InQuery("verdict", "string", "Only jobs with one of these verdicts, with commas between them."),
				router.InQuery("label", "string", "Only jobs with this label, as KEY or KEY=VALUE."),
			},
			Reply: api.BatchResults{}, Handle: h.results,
		},
	}
}

func (h batchHandlers) create(ctx context.Context, r *router.Request) error {
	var request api.BatchRequest
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.batches.Create(ctx, r.Caller, &request))
}

func (h batchHandlers) get(ctx context.Context, r *router.Request) error {
	wait, err := readWait(r)
	if err != nil {
		return err
	}
	check, err := readFlag(r, "check_templates", false)
	if err != nil {
		return err
	}
	if check {
		return r.Reply(h.batches.GetChecked(ctx, r.Caller, r.PathValue("id")))
	}
	return r.Reply(h.batches.Get(ctx, r.Caller, r.PathValue("id"), wait))
}

func (h batchHandlers) retry(ctx context.Context, r *router.Request) error {
	var request api.BatchRetry
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.batches.Retry(ctx, r.Caller, r.PathValue("id"), request.Round))
}

func (h batchHandlers) list(ctx context.Context, r *router.Request) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	return r.Reply(h.batches.List(ctx, r.Caller, page))
}

// rawRow is an api.BatchRow whose job is decoded apart, so that a fault in it
// can be told by its line.
type rawRow struct {
	Line int64          `json:"line"`
	Job  jsontext.Value `json:"job"`
}

func decodeRows(raw []rawRow) ([]*control.Row, error) {
	if err := control.CheckRowCount(len(raw)); err != nil {
		return nil, err
	}
	rows := make([]*control.Row, len(raw))
	for i := range raw {
		row := &control.Row{Line: raw[i].Line}
		if raw[i].Job.Kind() == '{' {
			row.Refusal = strictjson.Decode(raw[i].Job, &row.Job)
		} else {
			row.Refusal = api.Invalid("job", "must be an object").Suggest(`Write a row as {"line": 1, "job": {"shell": "echo hi"}}.`)
		}
		rows[i] = row
		raw[i].Job = nil // it may be large
	}
	return rows, nil
}

func (h batchHandlers) append(ctx context.Context, r *router.Request) error {
	var request struct {
		Rows []rawRow `json:"rows"`
	}
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	rows, err := decodeRows(request.Rows)
	if err != nil {
		return err
	}
	return r.Reply(h.batches.Append(ctx, r.Caller, r.PathValue("id"), rows))
}

func (h batchHandlers) check(ctx context.Context, r *router.Request) error {
	var request struct {
		Defaults api.BatchDefaults `json:"defaults"`
		Rows     []rawRow          `json:"rows"`
	}
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	rows, err := decodeRows(request.Rows)
	if err != nil {
		return err
	}
	return r.Reply(h.batches.Check(ctx, r.Caller, &request.Defaults, rows))
}

func (h batchHandlers) results(ctx context.Context, r *router.Request) error {
	view, err := readView(r)
	if err != nil {
		return err
	}
	limit, err := r.Number("limit", 100, api.MaxBatchRows)
	if err != nil {
		return err
	}
	query := control.ResultsQuery{View: view, Order: r.Query.Get("order"), Cursor: r.Query.Get("cursor"), Limit: int(limit)}
	query.Filter = api.ResultFilter{
		Statuses: commaList[api.Status](r.Query.Get("status")), Verdicts: commaList[api.Verdict](r.Query.Get("verdict")), Label: r.Query.Get("label"),
	}
	return r.Reply(h.batches.Results(ctx, r.Caller, r.PathValue("id"), query))
}

func commaList[T ~string](text string) (items []T) {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		items = append(items, T(item))
	}
	return items
}
