// Package joboutput reads back what a job has produced: its stdout and stderr, and its
// report of the build, cases and output files. It knows where each is stored, and what counts as lost.
package joboutput

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/results/archive"
)

// Reader reads the output of any job.
type Reader struct {
	results *results.Store
	blobs   blobs.Store
}

// NewReader returns a reader of these stores.
func NewReader(results *results.Store, blobs blobs.Store) *Reader {
	return &Reader{results: results, blobs: blobs}
}

// StoredBytes is the size of a final job's output and report. It is 0 for any other job.
func StoredBytes(record *queue.Record) int64 {
	if !record.Status().Final() {
		return 0
	}
	sealed := record.Output()
	return sealed.Stdout.Bytes + sealed.Stderr.Bytes + record.Result.ReportBytes
}

// Streams is the output of a final job.
type Streams struct {
	Stdout, Stderr []byte
	// Lost says that the store no longer has all of it.
	Lost bool
}

// Streams returns up to maxBytes of each stream of a final job.
func (r *Reader) Streams(ctx context.Context, record *queue.Record, maxBytes int64) (Streams, error) {
	if sealed := record.Output(); sealed.IsInline() {
		return Streams{Stdout: sealed.Stdout.Inline, Stderr: sealed.Stderr.Inline}, nil
	}
	cursor := r.Cursor(Position{})
	defer cursor.Close()
	cursor.Update(record)
	cursor.end = results.Offsets{Stdout: min(cursor.end.Stdout, maxBytes), Stderr: min(cursor.end.Stderr, maxBytes)}
	read := Streams{Stdout: make([]byte, 0, cursor.end.Stdout), Stderr: make([]byte, 0, cursor.end.Stderr)}
	for {
		chunk, err := cursor.Next(ctx)
		switch {
		case chunk == nil:
			read.Lost = cursor.Lost()
			return read, err
		case chunk.Stream == api.Stdout:
			read.Stdout = append(read.Stdout, chunk.Data...)
		default:
			read.Stderr = append(read.Stderr, chunk.Data...)
		}
	}
}

// AttachReport completes a final job with its build, cases and output files. If those
// are lost, it marks the job instead.
func (r *Reader) AttachReport(ctx context.Context, record *queue.Record, info *api.JobInfo) error {
	if record.Result.ReportBytes == 0 {
		return nil
	}
	data, err := r.report(ctx, record)
	if isLost(err) {
		info.OutputLost = true
		return nil
	}
	if err != nil {
		return err
	}
	report, err := queue.DecodeReport(data)
	info.SetReport(report)
	return err
}

func isLost(err error) bool {
	_, mismatch := errors.AsType[*blobs.MismatchError](err)
	return mismatch || errors.Is(err, blobs.ErrNotFound) || errors.Is(err, bus.ErrMissing) || errors.Is(err, archive.ErrDamaged)
}

// report returns a job's encoded report, which is in its archive or in the ledger. In format 1 it may be a blob.
func (r *Reader) report(ctx context.Context, record *queue.Record) ([]byte, error) {
	stored := record.Result.Report
	if stored == nil {
		return r.archivedReport(ctx, &record.Result)
	}
	if stored.Blob == "" {
		return stored.Data, nil
	}
	content, _, err := r.blobs.Open(ctx, record.Ref.Tenant, stored.Blob)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

func (r *Reader) archivedReport(ctx context.Context, result *queue.Result) ([]byte, error) {
	pieces := &archived{objects: r.blobs.Objects, where: result.Archive}
	defer pieces.close()
	report := make([]byte, 0, result.ReportBytes)
	for int64(len(report)) < result.ReportBytes {
		kind, data, err := pieces.next(ctx)
		if err != nil {
			return nil, err
		}
		if kind == archive.Report {
			report = append(report, data...)
		}
	}
	return report, nil
}
