package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/script"
)

var positionScript = loadScript("job_position")

// standing is where one job is among those that wait.
type standing struct {
	Status   api.Status `json:"status"`
	Place    string     `json:"place"`
	Group    string     `json:"group"`
	Worker   string     `json:"worker"`
	Session  bool       `json:"session"`
	Starting bool       `json:"starting"`
	Dequeued bool       `json:"dequeued"`
	Attempts int        `json:"attempts"`
	Setbacks int        `json:"setbacks"`
	Ahead    int64      `json:"ahead"`
	Cap      int64      `json:"cap"`
	Due      int64      `json:"due"`
}

// Waiting says why a job has not started. It writes nothing.
func (f *Fleet) Waiting(ctx context.Context, ref Ref) (*api.Waiting, error) {
	packed, err := run(ctx, f.client, positionScript, script.Args{"ref": ref.String()}).Text()
	if err != nil {
		return nil, notFound(err)
	}
	var s standing
	if err := codec.Unmarshal([]byte(packed), &s); err != nil {
		return nil, fmt.Errorf("read where job %s stands: %w", ref, err)
	}
	if s.Status != api.StatusQueued {
		return because(api.WaitNone, "the job is not queued: its status is %s", s.Status), nil
	}
	workers, err := f.groupWorkers(ctx, s.Group)
	if err != nil {
		return nil, err
	}
	waiting := s.explain(ref, workers)
	waiting.Ahead, waiting.Worker = s.Ahead, s.Worker
	return waiting, nil
}

// explain gives the cause that will last longest. The workers are those of the job's group.
func (s *standing) explain(ref Ref, workers []WorkerRecord) *api.Waiting {
	bound := s.Session || s.Place == "held"
	own := slices.IndexFunc(workers, func(w WorkerRecord) bool { return w.ID == s.Worker })
	switch stalled := unserved(s.Group, workers); {
	case !bound && stalled != nil:
		return stalled
	case s.Session && own < 0:
		return because(api.WaitWorkerAbsent, "worker %s, which has the job's session, is gone: the session is lost unless it comes back", api.Quote(s.Worker))
	case s.Place == "delayed":
		return s.backoff()
	case s.Starting:
		return because(api.WaitSessionStart, "the job's session is still starting")
	case s.Place == "line":
		return because(api.WaitSessionTurn, "a session runs one job at a time, and this one has %s ahead of it", jobs(s.Ahead))
	case s.Cap > 0:
		return because(api.WaitTenantCap, "tenant %s is at its cap of %s at once: wait, or raise its max_running", api.Quote(ref.Tenant), jobs(s.Cap))
	case bound && own >= 0:
		return workers[own].explain(ref.String())
	case bound || s.Dequeued:
		return because(api.WaitStarting, "the job is on its way to a worker")
	case s.Ahead == 0:
		return because(api.WaitSlots, "the slots of group %s are busy, and the job is at the front of its line", api.Quote(s.Group))
	}
	return because(api.WaitSlots, "the slots of group %s are busy, with at least %s ahead of this one", api.Quote(s.Group), jobs(s.Ahead))
}

func (s *standing) backoff() *api.Waiting {
	cause := "its worker had too many jobs that wait for images"
	if s.Setbacks > 0 {
		cause = "a worker failed to start it"
	} else if s.Attempts > 0 {
		cause = "its last attempt was lost"
	}
	waiting := because(api.WaitBackoff, "the job pauses before its next try, because %s", cause)
	waiting.RetryAt = new(time.UnixMicro(s.Due).UTC())
	return waiting
}

// explain goes by the last heartbeat of the worker that has the job.
func (w *WorkerRecord) explain(ref string) *api.Waiting {
	switch id := api.Quote(w.ID); w.waits[ref] {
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

// Stalled says why a group offers no slot. It returns "" if the group does, or if Redis does not answer.
func (f *Fleet) Stalled(ctx context.Context, group string) string {
	if served, err := f.workers.HasSlots(ctx, group); err != nil || served {
		return ""
	}
	workers, err := f.groupWorkers(ctx, group)
	if waiting := unserved(group, workers); err == nil && waiting != nil {
		return waiting.Message
	}
	return ""
}

func (f *Fleet) groupWorkers(ctx context.Context, group string) ([]WorkerRecord, error) {
	workers, err := f.workers.List(ctx)
	return slices.DeleteFunc(workers, func(w WorkerRecord) bool { return w.Group != group }), err
}

// unserved says why none of a group's workers takes jobs, or returns nil.
func unserved(group string, workers []WorkerRecord) *api.Waiting {
	has := func(state api.WorkerState) bool {
		return slices.ContainsFunc(workers, func(w WorkerRecord) bool { return w.State == state })
	}
	switch quoted := api.Quote(group); {
	case has(api.WorkerActive):
		return nil
	case has(api.WorkerFaulty):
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

func jobs(n int64) string {
	if n == 1 {
		return "1 job"
	}
	return fmt.Sprintf("%d jobs", n)
}
