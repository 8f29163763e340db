package queue

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/sandq/sandq/api"
)

// backlogSeconds is how soon the workers wanted should clear a backlog of brief jobs.
const backlogSeconds = 60

// groupCount is what a census has found of one group.
type groupCount struct {
	api.GroupStatus
	workers []WorkerRecord
	// absent counts the dead workers for which sessions still wait.
	absent int
	// lastSize is the slots of the last worker that joined, if one ever has.
	lastSize int64
	// startable counts the jobs that a free slot would start now.
	startable int64
	// unbound says that a job outside a session is queued.
	unbound        bool
	sessionRefused bool
}

func (g *groupCount) describe() api.GroupStatus {
	g.Workers = map[api.WorkerState]int{}
	for _, state := range api.WorkerStates() {
		g.Workers[state] = 0
	}
	for _, status := range api.Statuses() {
		if status.Final() {
			g.Results[status] += 0
		}
	}
	for _, w := range g.workers {
		g.Workers[w.State]++
		g.Sessions += int64(w.Sessions)
		if w.State == api.WorkerActive {
			g.Slots, g.BusySlots = g.Slots+int64(w.Slots), g.BusySlots+int64(w.BusySlots)
		}
	}
	g.WorkersWanted, g.Waiting = g.wanted(), g.explain()
	return g.GroupStatus
}

// wanted is how many worker processes the group should have. docs/monitoring.md has the reasons.
func (g *groupCount) wanted() int {
	demand, hosts, full := int64(math.Ceil(float64(g.startable)*g.weight())), g.absent, 0
	var resting, leaving int
	for _, w := range g.workers {
		switch {
		case w.Stopping:
		case w.State == api.WorkerDrained, w.State == api.WorkerFaulty:
			resting++
		case w.State == api.WorkerDraining:
			leaving++
		default:
			// Background jobs are held without a slot.
			demand += int64(min(max(w.BusySlots, w.Jobs), w.Slots))
			if w.Sessions > 0 {
				hosts++
			}
			if w.MaxSessions > 0 && (w.sessionsFull || w.Sessions >= w.MaxSessions) {
				full++
			}
		}
	}
	needed := hosts
	if active := int64(g.Workers[api.WorkerActive]); cmp.Or(g.Slots, g.lastSize) > 0 {
		slots, per := cmp.Or(g.Slots, g.lastSize), max(active, 1)
		needed = max(needed, int((demand*per+slots-1)/slots))
	}
	if g.unbound {
		needed = max(needed, 1)
	}
	if g.sessionRefused {
		needed = max(needed, full+1)
	}
	if needed == 0 {
		return leaving
	}
	return needed + leaving + resting
}

// weight is the part of a slot that a queued job asks for: all of it, unless jobs are known to be brief.
func (g *groupCount) weight() float64 {
	var all Pace
	for _, w := range g.workers {
		all.SlotSeconds, all.Jobs = all.SlotSeconds+w.pace.SlotSeconds, all.Jobs+w.pace.Jobs
	}
	if all.Jobs < 1 {
		return 1
	}
	return min(all.SlotSeconds/all.Jobs/backlogSeconds, 1)
}

func (g *groupCount) explain() *api.Waiting {
	has := func(reason api.WaitReason) bool {
		return slices.ContainsFunc(g.workers, func(w WorkerRecord) bool { return slices.Contains(slices.Collect(maps.Values(w.waits)), reason) })
	}
	switch stalled := unserved(g.Name, g.workers); {
	case !g.unbound:
		return nil
	case stalled != nil:
		return stalled
	case has(api.WaitImage) && g.BusySlots < g.Slots:
		return because(api.WaitImage, "workers are loading images")
	case has(api.WaitInputs) && g.BusySlots < g.Slots:
		return because(api.WaitInputs, "workers are downloading the files of jobs")
	case g.startable > 0 || has(api.WaitSlots):
		return because(api.WaitSlots, "its workers have no room for more: add workers to go faster")
	case g.Capped > 0:
		return because(api.WaitTenantCap, "tenants are at their caps, which hold back %s", jobs(g.Capped))
	}
	return because(api.WaitBackoff, "jobs pause before their next try")
}
