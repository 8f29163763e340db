//go:build linux

package executor

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"reflect"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/results/archive"
	"github.com/sandq/sandq/internal/retry"
)

const (
	// canceledStoreTimeout is how long a job that has been canceled waits for a store that does not answer.
	canceledStoreTimeout = 3 * time.Minute
	// stoppingStoreTimeout replaces it on a worker that is stopping.
	stoppingStoreTimeout = DeliveryTimeout / 3
	storeRetryPause      = 500 * time.Millisecond

	// Output of up to maxInlineBytes goes into the ledger as it is, and so does such a report.
	maxInlineBytes = 512
	// Any more is compressed, and goes there too if it then has up to maxInlineArchiveBytes.
	maxInlineArchiveBytes = 1024
)

// Storer stores what jobs have left. It waits for room, and waits out outages, for as long as a job is wanted.
type Storer struct {
	WriteObject func(context.Context, blobs.Content) (queue.Blob, error)
	PutBlob     func(ctx context.Context, digest string, content blobs.Content, purpose queue.BlobPurpose) (size int64, _ error)
	// AwaitRoom tells the ledger that a job's tenant has no room for its output.
	AwaitRoom func(context.Context, queue.Hold) error
	Log       *slog.Logger
}

// storeContext ends some time after a cancel. It ends sooner on a worker that is stopping, which needs its last seconds for the result.
func storeContext(job *Job) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(job.deliverCtx)
	cancelLater := func(trigger context.Context, delay time.Duration) (stop func() bool) {
		return context.AfterFunc(trigger, func() {
			if retry.Sleep(ctx, delay) {
				cancel()
			}
		})
	}
	stopForCancel, stopForWorker := cancelLater(job.runCtx, canceledStoreTimeout), cancelLater(job.workerCtx, stoppingStoreTimeout)
	return ctx, func() {
		stopForCancel()
		stopForWorker()
		cancel()
	}
}

// storeFile stores an output file, and returns the error for its entry in the report if it cannot.
func (s *Storer) storeFile(ctx context.Context, job *Job, digest string, file *io.SectionReader) *api.Error {
	err := s.persist(ctx, job, func(urgency queue.Urgency) error {
		content := blobs.Content{Tenant: job.Ref().Tenant, Reader: io.NewSectionReader(file, 0, file.Size()), Size: file.Size(), Urgency: urgency}
		_, err := s.PutBlob(ctx, digest, content, queue.BlobPurpose{Kind: queue.BlobOutput, Hold: job.hold})
		return err
	})
	if err == nil {
		return nil
	}
	failure := api.NewError(api.CodeUnavailable, "the file was collected, but the store did not answer before the job was canceled or its worker stopped")
	if blobs.IsLackOfRoom(err) || errors.Is(err, queue.ErrFull) {
		failure = api.NewError(api.CodeStorageFull, "the file was collected, but had no room before the job was canceled or its worker stopped")
	}
	failure.Retryable = false
	return failure.Suggest("The job has run. Run it again, if that is safe, once the store works and has room.")
}

// storeOutput adds the output and the report to a result. It fixes how many bytes each stream has, and readers get exactly those.
func (s *Storer) storeOutput(ctx context.Context, job *Job, recording results.Recording, report api.Report, result *queue.Result) {
	var encodedReport []byte
	if !reflect.ValueOf(report).IsZero() {
		encodedReport = queue.EncodeReport(report)
	}
	if recording.Stdout.Bytes+recording.Stderr.Bytes <= maxInlineBytes && len(encodedReport) <= maxInlineBytes {
		result.Output = &queue.Output{Stdout: inline(recording.Stdout, maxInlineBytes), Stderr: inline(recording.Stderr, maxInlineBytes)}
		if encodedReport != nil {
			result.Report, result.ReportBytes = &queue.Content{Data: encodedReport}, int64(len(encodedReport))
		}
		return
	}
	recording.Archive.Add(archive.Report, encodedReport)
	stored, err := s.storeArchive(ctx, job, recording.Archive)
	if err != nil {
		result.Output = &queue.Output{Stdout: inline(recording.Stdout, maxInlineBytes/2), Stderr: inline(recording.Stderr, maxInlineBytes/2), Lost: true}
		return
	}
	size := func(r results.Recorded) queue.Stream { return queue.Stream{Bytes: r.Bytes, Truncated: r.Truncated} }
	result.Output = &queue.Output{Stdout: size(recording.Stdout), Stderr: size(recording.Stderr)}
	result.Archive, result.ReportBytes = stored, int64(len(encodedReport))
}

// inline returns the start of a stream, to be kept in the ledger.
func inline(r results.Recorded, most int) queue.Stream {
	start := r.Start[:min(len(r.Start), most)]
	return queue.Stream{Bytes: int64(len(start)), Truncated: r.Truncated, Inline: start}
}

func (s *Storer) storeArchive(ctx context.Context, job *Job, written *archive.Writer) (*queue.Archive, error) {
	if reader, size := written.Content(); size <= maxInlineArchiveBytes {
		data, err := io.ReadAll(reader)
		return &queue.Archive{Data: data}, err
	}
	var object queue.Blob
	err := s.persist(ctx, job, func(urgency queue.Urgency) (err error) {
		reader, size := written.Content()
		object, err = s.WriteObject(ctx, blobs.Content{Tenant: job.Ref().Tenant, Reader: reader, Size: size, Urgency: urgency})
		return err
	})
	return &queue.Archive{Object: object.Object, Size: object.Size}, err
}

// persist repeats a write until it succeeds, or ctx ends. It does not wait for room once the job has been canceled.
func (s *Storer) persist(ctx context.Context, job *Job, write func(queue.Urgency) error) error {
	awaitsRoom, warned := false, false
	for {
		// These are read before the write, so that the last try has the urgency that it should.
		wanted, urgency := job.runCtx.Err() == nil, queue.AcceptedWork
		if job.workerCtx.Err() != nil || job.Ref().Tenant == queue.ImageTenant {
			urgency = queue.LastChance
		}
		err := write(urgency)
		if err == nil {
			return nil
		}
		lacksRoom := blobs.IsLackOfRoom(err)
		if lacksRoom && !awaitsRoom && wanted {
			awaitsRoom = s.AwaitRoom(ctx, job.hold) == nil
		}
		if !lacksRoom && !warned {
			warned = true
			job.waitingFor.Store(api.WaitStore)
			warn(s.Log, job, "cannot store a job's output yet", err)
		}
		if mayPass := backend.Temporary(err) || lacksRoom && wanted; !mayPass || !retry.Sleep(ctx, storeRetryPause) {
			warn(s.Log, job, "gave up a job's output", err)
			return err
		}
	}
}
