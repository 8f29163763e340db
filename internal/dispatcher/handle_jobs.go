package dispatcher

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

func (c *call) submitJob() error {
	view, err := c.view()
	if err != nil {
		return err
	}
	var request api.JobRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	return c.reply(c.Submit(c.ctx, c.caller.Tenant, &request, view))
}

func (c *call) getJob() error    { return c.onJob(c.Get) }
func (c *call) cancelJob() error { return c.onJob(c.Cancel) }

func (c *call) onJob(act func(context.Context, queue.Ref, View) (*api.Job, error)) error {
	ref, err := c.job()
	if err != nil {
		return err
	}
	view, err := c.view()
	if err != nil {
		return err
	}
	return c.reply(act(c.ctx, ref, view))
}

func (c *call) listJobs() error {
	limit, err := c.number("limit", 50, 500)
	if err != nil {
		return err
	}
	cursor, err := c.number("cursor", 0, math.MaxInt64)
	if err != nil {
		return err
	}
	status := api.Status(c.query.Get("status"))
	if status != "" && !slices.Contains(api.Statuses(), status) {
		return api.Invalid("status", "is %s", api.Quote(string(status))).Suggest("Use one of %s.", fmt.Sprint(api.Statuses()))
	}
	jobs, next, err := c.List(c.ctx, c.caller.Tenant, status, cursor, int(limit))
	page := api.JobList{Jobs: jobs}
	if next != 0 {
		page.Next = strconv.FormatInt(next, 10)
	}
	return c.reply(page, err)
}
