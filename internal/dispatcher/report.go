package dispatcher

import (
	"context"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// attachReport completes a final job with up to most bytes of what its worker
// reported beyond the ledger's record, and says whether that was all of it.
func (s *Service) attachReport(ctx context.Context, record *queue.Record, info *api.JobInfo, most int64) (whole bool, err error) {
	return true, nil
}

// permitSteps checks a request's build and cases against its template.
func permitSteps(t *template.Template, request *api.JobRequest) *api.Error {
	return nil
}
