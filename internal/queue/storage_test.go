//go:build linux

package queue_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const megabyte = 1_000_000

// fill begins objects of a megabyte until one is refused, and returns the others.
func (r *rig) fill(tenant string, urgency queue.Urgency) (objects []string) {
	r.t.Helper()
	for {
		name := api.NewID()
		err := r.Objects.Begin(ctx, tenant, name, megabyte, urgency)
		if _, full := errors.AsType[*queue.NoRoomError](err); full {
			return objects
		}
		r.must(err)
		objects = append(objects, name)
	}
}

// finishWithOutput ends the next job, which leaves an archive and an output file.
func (r *rig) finishWithOutput(file string) *queue.Record {
	r.t.Helper()
	hold := r.start("w")
	r.outputFile(hold, file)
	archive := &queue.Archive{Object: r.object(hold.Ref.Tenant, megabyte, queue.AcceptedWork), Size: megabyte}
	record, err := r.Holds.Finish(ctx, hold, api.StatusSucceeded, queue.Result{Archive: archive, SlotTime: 3 * time.Second, CPU: 2 * time.Second})
	r.must(err)
	return record
}

// expectFreed lets time pass, and checks how many objects are then deleted.
func (r *rig) expectFreed(after time.Duration, want int) {
	r.t.Helper()
	r.pass(after)
	r.must(r.Deletions.DeleteExpiredOutput(ctx))
	r.must(r.Batches.CompletePendingWork(ctx, noNudge))
	r.reapOld(0)
	r.same("the deleted objects", r.emptyTrash(), want)
	r.audit()
}

func TestATenantGetsMostOfTheStoreAndLeavesRoomForOthers(t *testing.T) {
	r := newRig(t)
	r.must(r.Objects.SetLimit(ctx, 100*megabyte))
	r.same("new work", len(r.fill("heavy", queue.NewWork)), 80)
	r.same("the output of accepted work", len(r.fill("heavy", queue.AcceptedWork)), 8)
	r.same("another tenant's new work", len(r.fill("light", queue.NewWork)), 9)
}

func TestABacklogWaitsForRoomAndHoldsNobodyElseBack(t *testing.T) {
	r := newRig(t)
	r.must(r.Objects.SetLimit(ctx, 100*megabyte))
	objects := r.fill("heavy", queue.AcceptedWork)
	r.worker("w", 2)
	waiting, light := r.submit("heavy:job"), r.submit("light:job")
	r.same("the next job", r.start("w").Ref, light)
	r.must(r.Jobs.FireTimers(ctx))
	levels, err := r.Objects.Levels(ctx)
	r.must(err)
	r.same("the tickets, and who is out of room", []any{len(r.tickets()), levels.OutOfRoom}, []any{0, map[string]bool{"heavy": true}})

	r.must(r.Objects.Forget(ctx, objects[:10]))
	r.must(r.Jobs.FireTimers(ctx))
	r.same("the next job", r.start("w").Ref, waiting)
}

func TestNoJobStartsWhileAnotherOfItsTenantWaitsToStoreItsOutput(t *testing.T) {
	r := newRig(t)
	r.worker("w", 2)
	r.submit("a:large")
	hold := r.start("w")
	r.must(r.Holds.AwaitRoom(ctx, hold))
	next := r.submit("a:next")
	r.audit()
	r.same("the tickets", len(r.tickets()), 0)
	r.finish(hold, api.StatusSucceeded)
	r.must(r.Jobs.FireTimers(ctx))
	r.same("the next job", r.start("w").Ref, next)
}

func TestAnImplicitInputGoesSoonAfterItsLastJobAndAnUploadStays(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	for _, digest := range []string{"cases", "unused"} {
		r.blobFor("a", digest, queue.BlobPurpose{Kind: queue.BlobTemporary})
	}
	r.blobFor("a", "both", queue.BlobPurpose{Kind: queue.BlobTemporary})
	r.blob("a", "both")
	r.expectFreed(time.Minute, 1) // the second copy of "both"
	r.submit("a:1", needs("cases", "both"))
	r.submit("a:2", needs("cases"))
	r.finish(r.start("w"), api.StatusSucceeded)
	r.expectFreed(10*time.Minute, 1) // the input that no job came for
	r.finish(r.start("w"), api.StatusSucceeded)
	r.expectFreed(30*time.Second, 1)
	r.must(errorOf(r.Blobs.Use(ctx, "a", "both", queue.BlobPurpose{})))
}

func TestDeletingAJobFreesOnlyWhatNoOtherNeeds(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	r.submitMany("a:job", 2)
	first, second := r.finishWithOutput("file"), r.finishWithOutput("file")
	r.expectFreed(0, 1) // the second copy of the file
	r.fails(errorOf(r.Blobs.Delete(ctx, "a", "file")), queue.ErrInUse)
	r.must(r.Deletions.DeleteOutput(ctx, first, first))
	r.expectFreed(0, 1)
	r.must(r.Deletions.DeleteOutput(ctx, second))
	r.expectFreed(0, 2)
	r.same("whether the job says so", r.expect(first.Ref, api.StatusSucceeded, 1).OutputDeleted, true)
}

func TestOutputGoesAfterItsJobsOwnRetention(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	ref := r.submit("a:job", func(job *queue.NewJob) { job.Retention = time.Minute })
	r.pass(time.Hour)
	r.finishWithOutput("file")
	r.expectFreed(time.Minute-time.Microsecond, 0)
	r.expectFreed(time.Microsecond, 2)
	r.expect(ref, api.StatusSucceeded, 1)
}

func TestABatchCanBeDeletedOnceItIsIdle(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	batch := r.batch("a:b", 2)
	r.finishWithOutput("first")
	r.fails(r.Batches.Delete(ctx, batch), queue.ErrInUse)
	r.finishWithOutput("second")
	r.must(r.Batches.Delete(ctx, batch))
	r.expectFreed(0, 4)
	r.must(r.Workers.Deregister(ctx, "w"))
	r.expectEmpty()
}

func TestUsageIsKeptByTenantAndDayAndOutlastsTheJobs(t *testing.T) {
	r := newRig(t)
	first := r.now
	r.worker("w", 1)
	r.submitMany("a:job", 2)
	r.finishWithOutput("first")
	r.finishWithOutput("second")
	r.pass(24 * time.Hour)
	r.submit("b:job")
	r.finishWithOutput("third")
	r.must(r.Workers.Deregister(ctx, "w"))
	r.expectEmpty()

	days, err := r.Usage.Days(ctx, "", first, r.now)
	r.must(err)
	const perJob = megabyte + 4096
	r.same("the usage", days, []api.UsageDay{
		{Day: "2030-01-01", Tenant: "a", Jobs: 2, SlotSeconds: 6, CPUSeconds: 4, StoredBytes: 2 * perJob},
		{Day: "2030-01-02", Tenant: "b", Jobs: 1, SlotSeconds: 3, CPUSeconds: 2, StoredBytes: perJob},
	})
}
