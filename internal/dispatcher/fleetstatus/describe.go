package fleetstatus

import (
	"maps"
	"math"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// backlogSeconds is how soon the workers wanted should clear a backlog of brief jobs.
const backlogSeconds = 60

// Describe returns a census as callers see it, without the stores.
func Describe(census *queue.Census) *api.FleetStatus {
	status := &api.FleetStatus{Groups: []api.GroupStatus{}, Tenants: []api.TenantStatus{}}
	for _, name := range slices.Sorted(maps.Keys(census.Groups)) {
		status.Groups = append(status.Groups, describeGroup(name, census.Groups[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(census.Tenants)) {
		if tenant := census.Tenants[name]; tenant.Backlog+tenant.Active > 0 {
			status.Tenants = append(status.Tenants, *tenant)
		}
	}
	return status
}

func describeGroup(name string, count *queue.GroupCount) api.GroupStatus {
	status := api.GroupStatus{
		Name:        name,
		Queued:      count.Queued,
		Running:     count.Running,
		Capped:      count.Capped,
		OutOfRoom:   count.OutOfRoom,
		BacklogAgeS: count.BacklogAge.Seconds(),
		Workers:     map[api.WorkerState]int{},
		Results:     map[api.Status]int64{},
	}
	for _, state := range api.WorkerStates() {
		status.Workers[state] = 0
	}
	for _, result := range api.Statuses() {
		if result.Final() {
			status.Results[result] = count.Results[result]
		}
	}
	for _, worker := range count.Workers {
		status.Workers[worker.State]++
		status.Sessions += int64(worker.Sessions)
		if worker.State == api.WorkerActive {
			status.Slots += int64(worker.Slots)
			status.BusySlots += int64(worker.BusySlots)
		}
	}
	status.WorkersWanted = workersWanted(count, status.Slots, int64(status.Workers[api.WorkerActive]))
	status.Waiting = whyGroupWaits(name, count, status.BusySlots < status.Slots)
	return status
}

// workersWanted is how many worker processes a group should have, given the slots of its
// active ones. docs/monitoring.md has the reasons.
func workersWanted(count *queue.GroupCount, slots, activeWorkers int64) int {
	slotsWanted := int64(math.Ceil(float64(count.Startable) * slotsPerQueuedJob(count.Workers)))
	withSessions := count.AbsentWorkers
	var fullOfSessions, outOfService, draining int
	for _, worker := range count.Workers {
		switch {
		case worker.Stopping:
		case worker.State == api.WorkerDrained, worker.State == api.WorkerFaulty:
			outOfService++
		case worker.State == api.WorkerDraining:
			draining++
		default:
			// Sessions' jobs are held without a slot, and still want CPUs.
			slotsWanted += int64(min(max(worker.BusySlots, worker.Jobs), worker.Slots))
			if worker.Sessions > 0 {
				withSessions++
			}
			if worker.MaxSessions > 0 && (worker.SessionsFull || worker.Sessions >= worker.MaxSessions) {
				fullOfSessions++
			}
		}
	}

	needed := withSessions
	if slots == 0 {
		slots = count.LastWorkerSlots
	}
	if slots > 0 {
		// This divides by the mean slots of a worker, and rounds up.
		needed = max(needed, int((slotsWanted*max(activeWorkers, 1)+slots-1)/slots))
	}
	if count.HasBacklog {
		needed = max(needed, 1)
	}
	if count.SessionRefused {
		needed = max(needed, fullOfSessions+1)
	}
	if needed == 0 {
		return draining
	}
	return needed + draining + outOfService
}

// slotsPerQueuedJob is 1, unless the workers' jobs have been brief lately.
func slotsPerQueuedJob(workers []queue.WorkerRecord) float64 {
	var slotSeconds, jobs float64
	for _, worker := range workers {
		slotSeconds += worker.Pace.SlotSeconds
		jobs += worker.Pace.Jobs
	}
	if jobs < 1 {
		return 1
	}
	return min(slotSeconds/jobs/backlogSeconds, 1)
}
