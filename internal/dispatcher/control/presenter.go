package control

import (
	"context"
	"math"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/queue"
)

// JSONOptions encode what methods return. They pass on the JSON that a program gave as its result, whatever its names.
var JSONOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true),
	json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsonv1.OmitEmptyWithLegacySemantics(true))

// presenter turns the ledger's record of a job into what its caller sees.
type presenter struct {
	output *joboutput.Reader
	census *fleetstatus.Census
}

// stallCache keeps, for one request, why the jobs of each group cannot start.
type stallCache map[string]string

// info adds to the record why a job waits, if it waits in vain. stalls may be nil.
func (p *presenter) info(ctx context.Context, record *queue.Record, stalls stallCache) api.JobInfo {
	info := record.Info()
	if record.AwaitsRoom() {
		info.Waiting = fleetstatus.NoRoomForResult
	}
	if info.Status != api.StatusQueued || info.Session != "" {
		return info
	}
	why, known := stalls[record.Group()]
	if !known {
		why = p.census.Stalled(ctx, record.Ref.Tenant, record.Group())
	}
	if stalls != nil {
		stalls[record.Group()] = why
	}
	info.Waiting = why
	return info
}

// job returns a job. For one with its output, joboutput.StoredBytes must have been reserved.
func (p *presenter) job(ctx context.Context, record *queue.Record, withOutput bool) (*api.Job, error) {
	job := &api.Job{JobInfo: p.info(ctx, record, nil)}
	if !withOutput || !job.Status.Final() {
		return job, nil
	}
	streams, err := p.output.Streams(ctx, record, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	job.OutputLost = job.OutputLost || streams.Lost
	job.SetOutput(streams.Stdout, streams.Stderr)
	if err := p.output.AttachReport(ctx, record, &job.JobInfo); err != nil {
		return nil, err
	}
	return job, nil
}
