package control

import (
	"context"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// resultsInterval is how often a request that waits for results looks for them.
const resultsInterval = 100 * time.Millisecond

// Results lets a caller catch up on the jobs that have ended, in the order of their end.
type Results struct {
	access    *Access
	ledger    *queue.Ledger
	presenter *presenter
	stopping  <-chan struct{}
}

// List returns the caller's jobs outside batches that ended after the page's cursor, or only those of one
// session. If there is none yet, it waits for as long as the view says.
func (r *Results) List(ctx context.Context, caller *Caller, sessionID string, page Page, view View) (*api.Results, error) {
	return perform(ctx, r.access, caller, ListResults, nil, func() (*api.Results, error) {
		if sessionID != "" {
			if _, err := r.ledger.Sessions.Get(ctx, queue.Ref{Tenant: caller.Tenant(), ID: sessionID}); err != nil {
				return nil, explainSession(sessionID, err)
			}
		}
		ended, err := r.await(ctx, caller.Tenant(), sessionID, page, view.Wait)
		if err != nil {
			return nil, err
		}
		return r.read(ctx, caller, ended, page.Cursor, view)
	})
}

func (r *Results) await(ctx context.Context, tenant, sessionID string, page Page, wait time.Duration) ([]queue.Ended, error) {
	for overdue := time.After(wait); ; {
		ended, err := r.ledger.Jobs.EndedAfter(ctx, tenant, sessionID, page.Cursor, page.Limit)
		if err != nil || len(ended) > 0 {
			return ended, err
		}
		select {
		case <-time.After(resultsInterval):
		case <-overdue:
			return nil, nil
		case <-r.stopping:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// read stops early once the jobs fill a page.
func (r *Results) read(ctx context.Context, caller *Caller, ended []queue.Ended, cursor int64, view View) (*api.Results, error) {
	refs, numbers := make([]queue.Ref, len(ended)), map[string]int64{}
	for i, job := range ended {
		refs[i], numbers[job.Ref.ID] = job.Ref, job.Number
	}
	records, err := r.ledger.Jobs.GetAll(ctx, refs)
	if err != nil {
		return nil, err
	}
	// An id may have been forgotten, and taken by a new job, since it was listed.
	records = slices.DeleteFunc(records, func(record *queue.Record) bool { return !record.Status().Final() })
	filled := pageFiller{presenter: r.presenter, memory: caller.reply, query: ResultsQuery{View: view}, jobs: []api.Job{}}
	if _, err := filled.add(ctx, records); err != nil {
		return nil, err
	}
	if count := len(filled.jobs); count > 0 {
		cursor = numbers[filled.jobs[count-1].ID]
	}
	// An empty first page still needs a cursor. Jobs' numbers are above 1, so that one is before all of them.
	return &api.Results{Jobs: filled.jobs, Next: cursorText(max(cursor, 1))}, nil
}
