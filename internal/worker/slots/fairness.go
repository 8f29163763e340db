package slots

import (
	"maps"
	"time"
)

// The ledger decides which jobs come to a worker. But the jobs of sessions come whatever it decides, so the
// worker also shares its slots by the time that each tenant has had of them. Times here are in seconds.
const (
	// A tenant whose jobs take longJob or more has long jobs. Each slot in use counts as that much in advance.
	longJob = 1.0
	// maxLead bounds how far a tenant is ahead, and highLead is how far its high jobs may be. Both are for each slot.
	maxLead, highLead = 60.0, 5.0
	// keepSlot is how long the last slot waits for the next brief job of a tenant that is behind.
	keepSlot = 100 * time.Millisecond
	// forgetAfter is how long the account of an idle tenant lasts at least.
	forgetAfter = 10 * time.Minute
)

// account is the slot time of one tenant.
type account struct {
	weight float64
	// used is the slot-seconds that it had had by updated, divided by its weight.
	used    float64
	updated time.Time
	// running is the slots that it holds, and waiting counts its jobs that wait for some.
	running, waiting int
	// lastJob is how long its last job took. ended is when that was, or when it began to hold slots.
	lastJob float64
	ended   time.Time
}

// fairness orders the tenants of one worker. The scheduler's lock guards it.
type fairness struct {
	slots    int
	accounts map[string]*account
	// floor is the used of the tenant that was served last. One that has been away starts there.
	floor float64
	// recent is the tenant whose brief job ended last. kept says that a slot has waited for it since.
	recent *account
	kept   bool
}

// accountOf returns a tenant's account, brought up to date.
func (f *fairness) accountOf(r *Reservation, now time.Time) *account {
	a := f.accounts[r.tenant]
	if a == nil {
		maps.DeleteFunc(f.accounts, func(_ string, other *account) bool {
			return other.running+other.waiting == 0 && now.Sub(other.updated) > forgetAfter
		})
		a = &account{updated: now}
		f.accounts[r.tenant] = a
	}
	a.weight = r.weight
	a.used = min(a.used+float64(a.running)*now.Sub(a.updated).Seconds()/a.weight, f.floor+maxLead*float64(f.slots)/a.weight)
	a.updated = now
	return a
}

func (a *account) score() float64 { return a.used + float64(a.running)*longJob/a.weight }

func (a *account) hasLongJobs(now time.Time) bool {
	return a.lastJob >= longJob || a.running > 0 && now.Sub(a.ended).Seconds() >= longJob
}

// rank is lowest for the job that should go first.
func (f *fairness) rank(r *Reservation, now time.Time) float64 {
	if r.high {
		return f.accountOf(r, now).score() - highLead*float64(f.slots)
	}
	return f.accountOf(r, now).score()
}

func (f *fairness) beginWait(r *Reservation, now time.Time) {
	a := f.accountOf(r, now)
	if a == f.recent && f.kept {
		a.used += min(now.Sub(a.ended), keepSlot).Seconds() / a.weight
		f.kept = false
	}
	if a.running+a.waiting == 0 {
		a.used = max(a.used, f.floor)
	}
	a.waiting++
}

func (f *fairness) endWait(r *Reservation, now time.Time) { f.accountOf(r, now).waiting-- }

func (f *fairness) beginRun(r *Reservation, now time.Time) {
	a := f.accountOf(r, now)
	if a.running == 0 {
		a.ended = now
	}
	a.running += r.slots
	f.floor = max(f.floor, a.used)
}

func (f *fairness) endRun(r *Reservation, took time.Duration, now time.Time) {
	a := f.accountOf(r, now)
	a.running -= r.slots
	a.lastJob, a.ended = took.Seconds(), now
	if a.lastJob < longJob {
		f.recent, f.kept = a, false
	}
}

// keepLastSlot returns how long a session's job that would take the last slot must leave it to another tenant.
// That tenant's next job is on its way, and would otherwise wait for a long job each time.
func (f *fairness) keepLastSlot(r *Reservation, now time.Time) time.Duration {
	a := f.accountOf(r, now)
	if !r.inSession || f.recent == nil || f.recent == a || f.recent.running > 0 || !a.hasLongJobs(now) || f.recent.score() >= a.score() {
		return 0
	}
	wait := max(f.recent.ended.Add(keepSlot).Sub(now), 0)
	f.kept = f.kept || wait > 0
	return wait
}
