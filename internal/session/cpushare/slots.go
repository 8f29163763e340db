package cpushare

import (
	"math"
	"time"
)

// Sessions are owed at most maxOwed slot-seconds, and may be maxAhead in advance.
const maxOwed, maxAhead = 30.0, 0.5

// demand is who wants a worker's CPUs at one moment.
type demand struct {
	slots, busySlots int
	// load is the CPUs that sessions have used lately.
	load float64
	// These have the weights of the tenants that have busy sessions, and of those that have other jobs.
	sessionTenants, jobTenants map[string]float64
}

// slotShare decides how many slots are withheld for sessions. Slots are whole, and jobs give them back only
// when they end. So it keeps account of the slot time that sessions are owed, and withholds more to repay that.
type slotShare struct {
	owed     float64
	withheld int
	// jobTenants are the last that were seen.
	jobTenants map[string]float64
}

func (s *slotShare) next(d demand, passed time.Duration) (withheld int) {
	// A worker that withholds every slot takes no jobs, and so cannot see who has some.
	if len(d.jobTenants) > 0 || s.withheld < d.slots {
		s.jobTenants = d.jobTenants
	}
	if len(d.sessionTenants) == 0 || len(s.jobTenants) == 0 {
		s.owed, s.withheld = 0, 0
		return 0
	}
	// Sessions that are held back use all that they get, so twice their load lets them grow to their share.
	due := min(2*d.load, float64(d.slots)*sessionPart(d.sessionTenants, s.jobTenants))
	s.owed = min(max(s.owed+(due-float64(d.slots-d.busySlots))*passed.Seconds(), -maxAhead), maxOwed)
	s.withheld = min(max(int(math.Round(due+s.owed)), 0), d.slots)
	return s.withheld
}

// sessionPart returns the sessions' part of the slots. A tenant that has both kinds of work gives half of its weight to each.
func sessionPart(sessionTenants, jobTenants map[string]float64) float64 {
	var both float64
	for tenant, weight := range sessionTenants {
		if jobTenants[tenant] > 0 {
			both += weight
		}
	}
	return (sum(sessionTenants) - both/2) / (sum(sessionTenants) + sum(jobTenants) - both)
}
