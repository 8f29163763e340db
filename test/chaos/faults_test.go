//go:build linux

package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/test/fleet"
)

// The kinds of fault.
const (
	killed        = "SIGKILL"
	frozen        = "SIGSTOP"
	terminated    = "SIGTERM"
	cut           = "connections refused"
	stalled       = "silent partition"
	dropped       = "dropped replies"
	drained       = "drain"
	drainedLate   = "drain with late takes"
	drainedLong   = "drain that waits for quiet sessions"
	drainedAtOnce = "drain with end_sessions"
	stoppedLong   = "SIGTERM beyond the grace"
	lost          = "lost machine"
	lostLong      = "lost machine beyond the grace"
)

// fault is one thing that can be done to a process or a link.
type fault struct {
	kind   string
	target fmt.Stringer
	// ripe, if set, is the moment to wait for. Without an end, the director restarts the process.
	ripe              func() bool
	begin, end        func()
	shortest, longest time.Duration
	// worker is set if the fault silences it, and blinding if the fault can delay the news of a death.
	worker   *fleet.Worker
	blinding bool
	// loses is the worker whose machine it destroys. No other fault may lose a session.
	loses *fleet.Worker
	// A slow fault needs the flag -slow. An essential one is in even a short run.
	slow, essential bool
	// beginsAlone makes it wait until all earlier faults have ended.
	beginsAlone bool
}

// event is a fault in the schedule.
type event struct {
	fault
	// afterJobs is how many jobs are handed to callers first.
	afterJobs    int
	lasts        time.Duration
	began, ended time.Time
}

func processFaults(p *fleet.Process, longest time.Duration, blinding bool) []fault {
	return []fault{
		{kind: killed, target: p, begin: p.Kill, longest: longest, blinding: blinding},
		{kind: frozen, target: p, begin: p.Freeze, end: p.Thaw, longest: longest, blinding: blinding},
		{kind: terminated, target: p, begin: p.Terminate, longest: longest, blinding: blinding},
	}
}

func linkFaults(l *fleet.Link, longest time.Duration, blinding bool) []fault {
	return []fault{
		{kind: cut, target: l, begin: l.Cut, end: l.Heal, longest: longest, blinding: blinding},
		{kind: stalled, target: l, begin: l.Stall, end: l.Heal, longest: longest, blinding: blinding},
		{kind: dropped, target: l, begin: l.DropReplies, end: l.Heal, longest: longest, blinding: blinding},
	}
}

// pastExpiry is long enough for a silent worker to be declared dead.
func pastExpiry() time.Duration { return *expiry + 2*time.Second }

// pastGrace is long enough for the sessions of a silent worker to be given up.
func pastGrace() time.Duration { return pastExpiry() + queue.DefaultSessionGrace }

// machineLoss brings the worker back without its sandboxes and its folder.
func machineLoss(w *fleet.Worker) fault {
	return fault{kind: lost, target: w.Process, begin: w.LoseMachine, longest: pastExpiry(), loses: w}
}

// absences keep a worker away until its sessions have gone on without it.
func absences(stopped, destroyed *fleet.Worker) []fault {
	// A worker that other faults keep from saving, and that then stays away, counts as a lost machine.
	stop := func() {
		stopped.AwaitReady()
		stopped.Terminate()
		stopped.AwaitEnd()
	}
	return []fault{
		{kind: stoppedLong, target: stopped.Process, begin: stop, beginsAlone: true, shortest: pastGrace(), slow: true},
		{kind: lostLong, target: destroyed.Process, begin: destroyed.LoseMachine, shortest: pastGrace(), loses: destroyed, slow: true},
	}
}

// crashWhileBusy kills a worker just after it has started a job.
func crashWhileBusy(w *fleet.Worker) fault {
	return fault{kind: killed, target: w.Process, ripe: w.Busy, begin: w.Kill, longest: pastExpiry(), worker: w}
}

func allFaults(t *testing.T, f *fleet.Fleet) (faults []fault) {
	for _, w := range f.Workers {
		faults = append(faults, crashWhileBusy(w), crashWhileBusy(w), machineLoss(w))
		faults = append(faults, processFaults(w.Process, pastExpiry(), false)...)
		faults = append(faults, linkFaults(w.ToRedis, pastExpiry(), false)...)
		faults = append(faults, linkFaults(w.ToNATS, *expiry, false)...)
		faults = append(faults, startOperator(t, f, w).faults()...)
	}
	for _, d := range f.Dispatchers {
		faults = append(faults, processFaults(d.Process, *expiry, true)...)
		for _, l := range []*fleet.Link{d.HTTP, d.ToRedis, d.ToNATS} {
			faults = append(faults, linkFaults(l, *expiry, true)...)
		}
	}
	for range 2 {
		faults = append(faults, processFaults(f.Redis, pastExpiry(), true)...)
		faults = append(faults, processFaults(f.NATS, *expiry, true)...)
	}
	faults = append(faults, processFaults(f.Containerd, *expiry, false)...)
	faults = append(faults, absences(f.Workers[0], f.Workers[1])...)
	// The first of each kind is a fault of the first worker, which gets sessions before the others.
	for _, kind := range []string{killed, terminated, drainedAtOnce, lost} {
		faults[slices.IndexFunc(faults, func(f fault) bool { return f.kind == kind })].essential = true
	}
	return slices.DeleteFunc(faults, func(f fault) bool { return f.slow && !*slow })
}

// shuffle returns the faults in a random order, with the essential ones among the first count.
func shuffle(random *rand.Rand, faults []fault, count int) []fault {
	var essential, others []fault
	for _, i := range random.Perm(len(faults)) {
		if faults[i].essential {
			essential = append(essential, faults[i])
		} else {
			others = append(others, faults[i])
		}
	}
	deck := slices.Concat(essential, others)
	random.Shuffle(min(count, len(deck)), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// schedule spreads faults over the jobs. It deals them like cards, so that a long
// run has every one. A quarter come together with the one before.
func schedule(random *rand.Rand, faults []fault, count, jobs int) (events []*event) {
	var deck []fault
	for i := range count {
		if len(deck) == 0 {
			deck = shuffle(random, faults, count-i)
		}
		e := &event{fault: deck[0], afterJobs: (i + 1) * jobs / (count + 1)}
		deck = deck[1:]
		if together := random.IntN(4) == 0; together && i > 0 {
			e.afterJobs = events[i-1].afterJobs
		}
		e.lasts = time.Duration(random.Float64() * float64(e.longest) / 4)
		if random.IntN(5) == 0 || e.worker != nil && random.IntN(2) == 0 {
			e.lasts = e.longest
		}
		e.lasts = max(e.lasts, e.shortest)
		events = append(events, e)
	}
	return events
}
