package dispatcher

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/strictjson"
)

func batchRoutes() []route {
	id := param{inPath, "id", "string", "The batch's id."}
	return []route{
		{
			method: post, path: "/v1/batches", id: "createBatch", summary: "Create a batch, or find the same one from before",
			body: api.BatchRequest{}, reply: api.Batch{}, handle: (*call).createBatch,
		},
		{
			method: get, path: "/v1/batches", id: "listBatches", summary: "List batches, newest first",
			params: []param{{inQuery, "limit", "integer", "The most batches in the page, up to 500. Default: 50."}, cursorParam},
			reply:  api.BatchList{}, handle: (*call).listBatches,
		},
		{
			method: post, path: "/v1/batches/check", id: "checkRows", summary: "Find the rows that would be refused, and queue nothing",
			body: api.BatchCheck{}, reply: api.BatchProblems{}, handle: (*call).postCheck,
		},
		{
			method: get, path: "/v1/batches/{id}", id: "getBatch", summary: "Get a batch",
			params: []param{id, {inQuery, "wait", "string", "How long to wait for the batch to be finished, such as 30s. More than 24h counts as 24h."}},
			reply:  api.Batch{}, handle: (*call).getBatch,
		},
		{
			method: post, path: "/v1/batches/{id}/rows", id: "appendRows", summary: "Add rows to a batch, unless any has a fault",
			params: []param{id}, body: api.BatchRows{}, reply: api.Batch{}, handle: (*call).postRows,
		},
		{
			method: post, path: "/v1/batches/{id}/close", id: "closeBatch", summary: "End the adding of rows",
			params: []param{id}, reply: api.Batch{}, handle: func(c *call) error { return c.onBatch(c.CloseBatch) },
		},
		{
			method: post, path: "/v1/batches/{id}/cancel", id: "cancelBatch", summary: "Close a batch and cancel its jobs",
			params: []param{id}, reply: api.Batch{}, handle: func(c *call) error { return c.onBatch(c.CancelBatch) },
		},
		{
			method: post, path: "/v1/batches/{id}/retry", id: "retryBatch", summary: "Give a new job to each row that ended lost, error or expired, or without its output",
			params: []param{id}, body: api.BatchRetry{}, reply: api.Batch{}, handle: (*call).retryBatch,
		},
		{
			method: get, path: "/v1/batches/{id}/results", id: "getBatchResults", summary: "Get a page of a batch's final jobs",
			params: []param{
				id, cursorParam, outputParam,
				{inQuery, "limit", "integer", "The most jobs in the page, up to 1000. Default: 100. Large jobs make a page shorter."},
				{inQuery, "wait", "string", "How long to wait for a result if there is no new one, such as 30s. More than 24h counts as 24h."},
				{inQuery, "order", "string", "finish (the default): every job as it ends. line: each row's latest job, up to the first that is not final."},
			},
			reply: api.BatchResults{}, handle: (*call).getBatchResults,
		},
	}
}

func (c *call) batch() (queue.BatchRef, error) {
	ref := queue.BatchRef{Tenant: c.caller.Tenant, ID: c.r.PathValue("id")}
	if !api.ValidID(ref.ID) {
		return ref, explainBatch(ref, queue.ErrNotFound)
	}
	return ref, nil
}

func (c *call) onBatch(act func(context.Context, queue.BatchRef) (*api.Batch, error)) error {
	ref, err := c.batch()
	if err != nil {
		return err
	}
	return c.reply(act(c.ctx, ref))
}

func (c *call) createBatch() error {
	var request api.BatchRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	return c.reply(c.CreateBatch(c.ctx, c.caller.Tenant, &request))
}

func (c *call) getBatch() error {
	wait, err := c.wait()
	if err != nil {
		return err
	}
	return c.onBatch(func(ctx context.Context, ref queue.BatchRef) (*api.Batch, error) { return c.GetBatch(ctx, ref, wait) })
}

func (c *call) retryBatch() error {
	var request api.BatchRetry
	if err := c.decode(&request); err != nil {
		return err
	}
	return c.onBatch(func(ctx context.Context, ref queue.BatchRef) (*api.Batch, error) {
		return c.RetryBatch(ctx, ref, request.Round)
	})
}

func (c *call) listBatches() error {
	cursor, limit, err := c.page()
	if err != nil {
		return err
	}
	batches, next, err := c.ListBatches(c.ctx, c.caller.Tenant, cursor, limit)
	return c.reply(api.BatchList{Batches: batches, Next: cursorText(next)}, err)
}

// rawRow is an api.BatchRow whose job is decoded apart, so that a fault in it
// can be told by its line.
type rawRow struct {
	Line int64          `json:"line"`
	Job  jsontext.Value `json:"job"`
}

func decodeRows(raw []rawRow) ([]*row, error) {
	if len(raw) > api.MaxBatchRows {
		return nil, api.Exceeded("rows", api.MaxBatchRows, "has %d entries, above the limit of %d", len(raw), api.MaxBatchRows).
			Suggest("Send them in several requests.")
	}
	rows := make([]*row, len(raw))
	for i := range raw {
		r := &row{line: raw[i].Line}
		if raw[i].Job.Kind() == '{' {
			r.refusal = strictjson.Decode(raw[i].Job, &r.request)
		} else {
			r.refusal = api.Invalid("job", "must be an object").Suggest(`Write a row as {"line": 1, "job": {"shell": "echo hi"}}.`)
		}
		rows[i], raw[i].Job = r, nil
	}
	return rows, nil
}

func (c *call) postRows() error {
	var request struct {
		Rows []rawRow `json:"rows"`
	}
	if err := c.decode(&request); err != nil {
		return err
	}
	rows, err := decodeRows(request.Rows)
	if err != nil {
		return err
	}
	return c.onBatch(func(ctx context.Context, ref queue.BatchRef) (*api.Batch, error) {
		return c.batchAfter(ctx, ref, c.appendRows(ctx, ref, rows))
	})
}

func (c *call) postCheck() error {
	var request struct {
		Defaults api.BatchDefaults `json:"defaults"`
		Rows     []rawRow          `json:"rows"`
	}
	if err := c.decode(&request); err != nil {
		return err
	}
	rows, err := decodeRows(request.Rows)
	if err != nil {
		return err
	}
	return c.reply(c.checkRows(c.ctx, c.caller.Tenant, &request.Defaults, rows))
}

func (c *call) getBatchResults() error {
	ref, err := c.batch()
	if err != nil {
		return err
	}
	view, err := c.view()
	if err != nil {
		return err
	}
	limit, err := c.number("limit", 100, api.MaxBatchRows)
	if err != nil {
		return err
	}
	cursor, err := parseResultCursor(c.query.Get("order"), c.query.Get("cursor"))
	if err != nil {
		return err
	}
	return c.reply(c.batchResults(c.ctx, ref, cursor, int(limit), view))
}
