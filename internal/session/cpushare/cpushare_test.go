package cpushare

import (
	"math"
	"testing"
	"time"
)

// fakeCell wants some CPUs, and gets them.
type fakeCell struct {
	cpus, weight float64
	used         time.Duration
}

func (c *fakeCell) CPUTime() time.Duration { return c.used }

func (c *fakeCell) SetWeight(weight float64) error {
	c.weight = weight
	return nil
}

// fakeWorker has two slots. Its other jobs take every slot that is not withheld, if it has any.
type fakeWorker struct {
	Governor
	sessions   []Session
	jobTenants map[string]float64
	withheld   int
	jobWeight  float64
	now        time.Time
}

func newFakeWorker(jobTenants map[string]float64) *fakeWorker {
	w := &fakeWorker{jobTenants: jobTenants}
	w.Config = Config{
		Slots:        2,
		Jobs:         func() (map[string]float64, int) { return w.jobTenants, min(len(w.jobTenants), 1) * (2 - w.withheld) },
		WidestJob:    func() int { return 2 },
		Withhold:     func(slots int) { w.withheld = slots },
		SetJobWeight: func(weight float64) { w.jobWeight = weight },
	}
	return w
}

func (w *fakeWorker) add(tenant string, tenantWeight, cpus float64) *fakeCell {
	cell := &fakeCell{cpus: cpus}
	w.sessions = append(w.sessions, Session{Cell: cell, Tenant: tenant, TenantWeight: tenantWeight, CPUs: 2})
	return cell
}

// run returns how many slots were withheld on average.
func (w *fakeWorker) run(length time.Duration) (withheld float64) {
	for range length / tick {
		for _, s := range w.sessions {
			cell := s.Cell.(*fakeCell)
			cell.used += time.Duration(cell.cpus * float64(tick))
		}
		w.now = w.now.Add(tick)
		w.step(w.sessions, w.now, tick)
		withheld += float64(w.withheld)
	}
	return withheld / float64(length/tick)
}

func TestTenantsShareByWeightHoweverManySessionsTheyHave(t *testing.T) {
	w := newFakeWorker(nil)
	var many []*fakeCell
	for range 10 {
		many = append(many, w.add("many", 1, 0.05))
	}
	one, double := w.add("one", 1, 0.5), w.add("double", 2, 1)
	w.run(10 * time.Second)
	if all := 10 * many[0].weight; math.Abs(all-one.weight) > 1e-9 || math.Abs(double.weight-2*one.weight) > 1e-9 || one.weight == 0 {
		t.Errorf("ten sessions weigh %g together, one weighs %g, and that of a tenant with twice the weight %g", all, one.weight, double.weight)
	}
	if !w.Crowded() || w.withheld != 0 {
		t.Errorf("crowded is %v, and %d slots are withheld although no job wants one", w.Crowded(), w.withheld)
	}
}

func TestSessionsThatWaitCostJobsNothing(t *testing.T) {
	w := newFakeWorker(map[string]float64{"batch": 1})
	for range 50 {
		w.add("agents", 1, 0)
	}
	if withheld := w.run(10 * time.Second); withheld != 0 || w.jobWeight != 1 || w.Crowded() {
		t.Errorf("%g slots were withheld, and jobs weigh %g", withheld, w.jobWeight)
	}
}

func TestBusySessionsGetTheirPartOfTheSlotsAndRunningJobsKeepTheirCPUs(t *testing.T) {
	w := newFakeWorker(map[string]float64{"batch": 3})
	cell := w.add("agents", 1, 0.5)
	if withheld := w.run(time.Minute); math.Abs(withheld-0.5) > 0.05 {
		t.Errorf("a quarter of two slots was due, but %g were withheld", withheld)
	}
	if w.jobWeight < 2*boostedWeight || cell.weight > 2*weightPerCPU {
		t.Errorf("a job of two CPUs weighs %g, and the session %g", w.jobWeight, cell.weight)
	}
	cell.cpus = 0
	if w.run(20 * time.Second); w.withheld != 0 || w.jobWeight != 1 {
		t.Errorf("once the session is idle, %d slots are withheld, and jobs weigh %g", w.withheld, w.jobWeight)
	}
}
