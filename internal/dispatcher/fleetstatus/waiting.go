package fleetstatus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/storageerr"
)

// WhyWaiting says why a job has not started, or why one that has ended has no result yet. It writes nothing.
func WhyWaiting(ctx context.Context, jobs *queue.Jobs, workers *queue.Workers, ref queue.Ref) (*api.Waiting, error) {
	position, err := jobs.Position(ctx, ref)
	if err != nil {
		return nil, err
	}
	if position.Status != api.StatusQueued {
		return whyNoResult(ctx, workers, ref, position)
	}
	members, err := workersOfGroup(ctx, workers, position.Group)
	if err != nil {
		return nil, err
	}
	waiting := whyJobWaits(ref, position, members)
	waiting.Ahead = position.Ahead
	waiting.Worker = position.Worker
	return waiting, nil
}

func whyNoResult(ctx context.Context, workers *queue.Workers, ref queue.Ref, job *queue.Position) (*api.Waiting, error) {
	if job.OutOfRoom {
		return whyNoRoom(job.Status), nil
	}
	if job.Worker != "" && job.Status == api.StatusRunning {
		worker, err := workers.Get(ctx, job.Worker)
		if err != nil && !errors.Is(err, queue.ErrNotFound) {
			return nil, err
		}
		if err == nil && worker.Waits[ref.String()] == api.WaitStore {
			return because(api.WaitStore, "the job has ended, and worker %s keeps its output until the store answers: the worker's log has the cause", api.Quote(job.Worker)), nil
		}
	}
	return because(api.WaitNone, "the job is not queued: its status is %s", job.Status), nil
}

// NoRoomForResult is what a job that has ended waits for, if its tenant has no room.
const NoRoomForResult = "the job has ended, and its output waits for room in its tenant's share of the store. " + storageerr.HowToFreeRoom + " A cancel gives the output up."

func whyNoRoom(status api.Status) *api.Waiting {
	if status == api.StatusRunning {
		return because(api.WaitStorage, "%s", NoRoomForResult)
	}
	return because(api.WaitStorage, "the tenant has no room in the store for the job's output. %s", storageerr.HowToFreeRoom)
}

// whyStalled says why a group offers no slot. It returns "" if the group does, or if Redis does not answer.
func whyStalled(ctx context.Context, workers *queue.Workers, group string) string {
	if hasSlots, err := workers.HasSlots(ctx, group); err != nil || hasSlots {
		return ""
	}
	members, err := workersOfGroup(ctx, workers, group)
	if err != nil {
		return ""
	}
	if waiting := whyUnserved(group, members); waiting != nil {
		return waiting.Message
	}
	return ""
}

func workersOfGroup(ctx context.Context, workers *queue.Workers, group string) ([]queue.WorkerRecord, error) {
	all, err := workers.List(ctx)
	return slices.DeleteFunc(all, func(w queue.WorkerRecord) bool { return w.Group != group }), err
}

// whyJobWaits gives the cause that will last longest. The workers are those of the job's group.
func whyJobWaits(ref queue.Ref, job *queue.Position, workers []queue.WorkerRecord) *api.Waiting {
	hasWorker := job.InSession && job.Worker != "" || job.Place == queue.PlaceHeld
	itsWorker := slices.IndexFunc(workers, func(w queue.WorkerRecord) bool { return w.ID == job.Worker })
	unserved := whyUnserved(job.Group, workers)
	switch {
	case !hasWorker && unserved != nil:
		return unserved
	case job.SessionMustWake && job.Worker == "":
		return because(api.WaitSessionWake, "the job's session is hibernated, and waits for room on a worker: release other sessions, or add workers")
	case job.InSession && itsWorker < 0:
		return because(api.WaitWorkerAbsent, "worker %s, which has the job's session, is gone: the session is hibernated or lost unless it comes back", api.Quote(job.Worker))
	case job.Place == queue.PlaceDelayed:
		return whyDelayed(job)
	case job.SessionMustWake:
		return because(api.WaitSessionWake, "the job's session is leaving worker %s, and the job will wake it on another", api.Quote(job.Worker))
	case job.SessionStarting:
		return because(api.WaitSessionStart, "the job's session is still starting or waking")
	case job.Place == queue.PlaceLine:
		return because(api.WaitSessionTurn, "a session runs one job at a time unless they are parallel, and this one has %s ahead of it", nJobs(job.Ahead))
	case job.OutOfRoom:
		return whyNoRoom(job.Status)
	case job.Cap > 0:
		return because(api.WaitTenantCap, "tenant %s is at its cap of %s at once: wait, or raise its max_running", api.Quote(ref.Tenant), nJobs(job.Cap))
	case hasWorker && itsWorker >= 0:
		return whyWorkerWaits(&workers[itsWorker], ref)
	case hasWorker || job.Dequeued:
		return because(api.WaitStarting, "the job is on its way to a worker")
	case job.Ahead == 0:
		return because(api.WaitSlots, "the slots of group %s are busy, and the job is at the front of its line", api.Quote(job.Group))
	}
	return because(api.WaitSlots, "the slots of group %s are busy, with at least %s ahead of this one", api.Quote(job.Group), nJobs(job.Ahead))
}

func whyDelayed(job *queue.Position) *api.Waiting {
	cause := "its worker had too many jobs that wait for downloads"
	if job.Setbacks > 0 {
		cause = "a worker failed to start it"
	} else if job.Attempts > 0 {
		cause = "its last attempt was lost"
	}
	waiting := because(api.WaitBackoff, "the job pauses before its next try, because %s", cause)
	waiting.RetryAt = new(time.UnixMicro(job.DueMicros).UTC())
	return waiting
}

// whyWorkerWaits goes by the last heartbeat of the worker that has the job.
func whyWorkerWaits(worker *queue.WorkerRecord, ref queue.Ref) *api.Waiting {
	id := api.Quote(worker.ID)
	switch worker.Waits[ref.String()] {
	case api.WaitImage:
		return because(api.WaitImage, "worker %s is loading the job's image", id)
	case api.WaitInputs:
		return because(api.WaitInputs, "worker %s is downloading the job's files", id)
	case api.WaitSlots:
		return because(api.WaitSlots, "worker %s has the job, and waits until enough of its slots and memory are free", id)
	default:
		return because(api.WaitStarting, "worker %s is preparing the job's sandbox", id)
	}
}

// whyGroupWaits returns nil if the group has no backlog.
func whyGroupWaits(group string, count *queue.GroupCount, hasFreeSlots bool) *api.Waiting {
	reported := map[api.WaitReason]bool{}
	for _, worker := range count.Workers {
		for _, reason := range worker.Waits {
			reported[reason] = true
		}
	}
	unserved := whyUnserved(group, count.Workers)
	switch {
	case !count.HasBacklog:
		return nil
	case unserved != nil:
		return unserved
	case reported[api.WaitImage] && hasFreeSlots:
		return because(api.WaitImage, "workers are loading images")
	case reported[api.WaitInputs] && hasFreeSlots:
		return because(api.WaitInputs, "workers are downloading the files of jobs")
	case count.Startable > 0 || reported[api.WaitSlots]:
		return because(api.WaitSlots, "its workers have no room for more: add workers to go faster")
	case count.OutOfRoom > 0:
		return because(api.WaitStorage, "tenants have no room in the store for the output of %s: \"sandq usage\" shows what each stores", nJobs(count.OutOfRoom))
	case count.Capped > 0:
		return because(api.WaitTenantCap, "tenants are at their caps, which hold back %s", nJobs(count.Capped))
	}
	return because(api.WaitBackoff, "jobs pause before their next try")
}

// whyUnserved says why none of a group's workers takes jobs, or returns nil if one does.
func whyUnserved(group string, workers []queue.WorkerRecord) *api.Waiting {
	anyIs := func(state api.WorkerState) bool {
		return slices.ContainsFunc(workers, func(w queue.WorkerRecord) bool { return w.State == state })
	}
	quoted := api.Quote(group)
	switch {
	case anyIs(api.WorkerActive):
		return nil
	case anyIs(api.WorkerFaulty):
		return because(api.WaitWorkerFault, "no worker of the group %s can start a job: \"sandq workers\" shows the fault", quoted)
	case len(workers) > 0:
		return because(api.WaitDraining, "every worker of the group %s is draining: resume one, or start one with --group %s", quoted, group)
	default:
		return because(api.WaitNoWorker, "no worker serves the group %s: start one with --group %s", quoted, group)
	}
}

func because(reason api.WaitReason, format string, args ...any) *api.Waiting {
	return &api.Waiting{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func nJobs(n int64) string {
	if n == 1 {
		return "1 job"
	}
	return fmt.Sprintf("%d jobs", n)
}
