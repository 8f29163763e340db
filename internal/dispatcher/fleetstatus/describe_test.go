package fleetstatus

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// The tests of package queue do the same from a real ledger.
func TestWorkersWanted(t *testing.T) {
	worker := func(state api.WorkerState, busy int) queue.WorkerRecord {
		return queue.WorkerRecord{Worker: api.Worker{State: state, Slots: 4, BusySlots: busy, MaxSessions: 1}}
	}
	brief := worker(api.WorkerActive, 4)
	brief.Pace = queue.Pace{SlotSeconds: 6, Jobs: 10}
	full := worker(api.WorkerActive, 0)
	full.Sessions = 1
	for name, c := range map[string]struct {
		count queue.GroupCount
		want  int
	}{
		"idle":                     {queue.GroupCount{Workers: []queue.WorkerRecord{worker(api.WorkerActive, 0)}}, 0},
		"no size is known":         {queue.GroupCount{Startable: 100, HasBacklog: true}, 1},
		"by the last worker":       {queue.GroupCount{Startable: 9, HasBacklog: true, LastWorkerSlots: 4}, 3},
		"running and queued":       {queue.GroupCount{Startable: 5, HasBacklog: true, Workers: []queue.WorkerRecord{worker(api.WorkerActive, 4)}}, 3},
		"brief jobs":               {queue.GroupCount{Startable: 300, HasBacklog: true, Workers: []queue.WorkerRecord{brief}}, 2},
		"beside a faulty one":      {queue.GroupCount{HasBacklog: true, Workers: []queue.WorkerRecord{worker(api.WorkerFaulty, 0)}}, 2},
		"one is still draining":    {queue.GroupCount{Workers: []queue.WorkerRecord{worker(api.WorkerDraining, 1)}}, 1},
		"a session found no room":  {queue.GroupCount{SessionRefused: true, Workers: []queue.WorkerRecord{full}}, 2},
		"sessions wait for theirs": {queue.GroupCount{AbsentWorkers: 2}, 2},
	} {
		if got := describeGroup("g", &c.count).WorkersWanted; got != c.want {
			t.Errorf("%s: %d workers are wanted, want %d", name, got, c.want)
		}
	}
}
