//go:build linux

package queue_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// BenchmarkBatch measures the ledger's part in a batch, with appendfsync always:
// it appends the rows, runs some one after another, and cancels the rest.
// Its bytes are those of a job beyond its payload.
func BenchmarkBatch(b *testing.B) {
	const ran = 1000
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r := connect(b)
			r.worker("worker-0123456789", 1)
			r.batch("default:warm-up", 1) // Redis keeps scripts, and statistics for each command
			r.finish(r.start("worker-0123456789"), api.StatusSucceeded)
			for b.Loop() {
				rows, payload := benchRows(size)
				ref := r.batch("default:"+api.NewID(), 0)
				empty := r.used()
				timed(b, "µs/append", size, func() {
					for some := range slices.Chunk(rows, api.MaxBatchRows) {
						r.must(r.Rows.Append(ctx, ref, some))
					}
				})
				queued := r.used()
				b.ReportMetric((queued-empty)/float64(size)-payload, "B/queued")
				timed(b, "µs/run", ran, func() {
					for range ran {
						r.must(errorOf(r.Holds.Finish(ctx, r.start("worker-0123456789"), api.StatusSucceeded, benchResult)))
					}
				})
				r.must(r.redis.Del(ctx, "sandq:outbox").Err()) // as if published
				b.ReportMetric((r.used()-queued)/ran+(queued-empty)/float64(size), "B/final")
				timed(b, "µs/cancel", size-ran, func() {
					r.must(r.Batches.Cancel(ctx, ref))
					r.must(r.Batches.CompleteWork(ctx, ref, noNudge))
				})
				r.expectBatch(ref, api.BatchFinished, counts{api.StatusSucceeded: ran, api.StatusCanceled: int64(size - ran)})
			}
		})
	}
}

var benchResult = queue.Result{
	ExitCode: new(0), Run: time.Second, CPU: time.Second, PeakMemory: 1 << 30, ImageDigest: api.Digest(nil), Output: new(queue.Output),
}

// benchRows also returns the bytes of each row that are its caller's.
func benchRows(n int) ([]queue.NewRow, float64) {
	code := strings.Repeat("x", 200)
	spec := queue.Spec{Revision: strings.Repeat("r", 32), Code: &queue.Content{Data: []byte(code)}}.Encode()
	return newRows(1, n, func(job *queue.NewJob) {
		job.Fingerprint, job.Revision, job.Spec = strings.Repeat("f", 24), strings.Repeat("r", 32), spec
		job.Head = queue.Head{Template: api.DefaultTemplate, Trace: strings.Repeat("t", 55)}
	}), float64(len(code))
}

func (r *rig) used() float64 {
	used, _, err := r.Server.Memory(ctx)
	r.must(err)
	return float64(used)
}

func timed(b *testing.B, unit string, items int, work func()) {
	began := time.Now()
	work()
	b.ReportMetric(float64(time.Since(began).Microseconds())/float64(items), unit)
}
