package dispatcher

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/template"
)

// attachReport completes a final job with its build, cases and outputs, unless
// they take more than most bytes. It says whether the job is then whole.
func (s *Service) attachReport(ctx context.Context, record *queue.Record, info *api.JobInfo, most int64) (whole bool, err error) {
	stored := record.Result.Report
	if stored == nil || record.Result.ReportBytes > most {
		return stored == nil, nil
	}
	data := stored.Data
	if stored.Blob != "" {
		var content io.Reader
		if content, _, err = s.blobs.Open(ctx, record.Ref.Tenant, stored.Blob); err == nil {
			data, err = io.ReadAll(content)
		}
	}
	if _, damaged := errors.AsType[*blobs.MismatchError](err); damaged || errors.Is(err, blobs.ErrNotFound) || errors.Is(err, results.ErrMissing) {
		info.OutputLost = true
		return true, nil
	}
	if err == nil {
		var report api.Report
		report, err = queue.DecodeReport(data)
		info.SetReport(report)
	}
	return true, err
}

// permitSteps checks a request's build and cases against its template.
func permitSteps(t *template.Template, request *api.JobRequest) *api.Error {
	if refusal := request.BuildLimits.Within(t.MaxLimits); refusal != nil {
		return refusal.Under("build_")
	}
	for i := range request.Cases {
		if refusal := request.Cases[i].Limits.Within(t.MaxLimits); refusal != nil {
			return refusal.Under(api.CaseField(i))
		}
	}
	return nil
}
