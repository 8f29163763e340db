// Package cpushare divides a worker's CPUs among its sessions, and between those and its other jobs.
//
// The jobs of sessions hold no slots, so one that waits costs nobody anything. Busy sessions share the
// CPUs by the kernel's weights, first among tenants and then among each tenant's sessions. While they are
// busy, other jobs get a much greater weight, so that one which has started keeps its CPUs. In return, the
// sessions' fair part of the slots is withheld from jobs that have not started.
package cpushare

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/retry"
)

const (
	tick = 100 * time.Millisecond
	// A session that has used nothing lately, and has had no caller, is measured only every idleTick.
	idleTick = time.Second
	// loadMemory is the time in which what a session has used fades to about a third.
	loadMemory = time.Second

	// weightPerCPU is the most weight that a session has for each of its CPUs, and all together for each
	// slot. A boosted job has boostedWeight for each of its CPUs, and so loses at most about 1/17 of its time to sessions.
	weightPerCPU  = 0.5
	boostedWeight = 8

	// Jobs are boosted once sessions use boostAbove CPUs, until they have used less than boostUntilBelow for boostLinger.
	boostAbove, boostUntilBelow = 0.2, 0.04
	boostLinger                 = 3 * time.Second
	// Sessions crowd a worker once they use this part of its slots.
	crowdedPart = 0.8
)

// Cell is the part of runner.Session that concerns CPUs.
type Cell interface {
	CPUTime() time.Duration
	SetWeight(weight float64) error
}

// Session is one session at one moment.
type Session struct {
	Cell   Cell
	Tenant string
	// TenantWeight is what the operator has set, and CPUs is the session's limit.
	TenantWeight, CPUs float64
	// Uses changes with each job and call.
	Uses int64
}

// Config is what a governor needs of its worker.
type Config struct {
	Slots int
	// Jobs returns the weights of the tenants that have lately had jobs outside sessions, and the slots in use.
	Jobs func() (tenants map[string]float64, busySlots int)
	// WidestJob returns the most slots that one of those jobs has. The kernel spreads a job's weight over its CPUs.
	WidestJob func() int
	// Withhold keeps some slots from new jobs.
	Withhold func(slots int)
	// SetJobWeight gives a weight to every sandbox that is no session.
	SetJobWeight func(weight float64)
}

// Governor applies the shares.
type Governor struct {
	Config
	crowded atomic.Bool

	// These belong to Run.
	meters       map[Cell]*meter
	boostedUntil time.Time
	slots        slotShare
}

// meter follows one session.
type meter struct {
	Session
	measuredAt time.Time
	used       time.Duration
	// load is the CPUs that it has used lately, and weight is the last that it was given.
	load, weight float64
}

// Crowded reports whether sessions use most of the CPUs.
func (g *Governor) Crowded() bool { return g.crowded.Load() }

// Run returns when ctx ends.
func (g *Governor) Run(ctx context.Context, sessions func() []Session) {
	last := time.Now()
	for pause := tick; retry.Sleep(ctx, pause); {
		now := time.Now()
		g.step(sessions(), now, now.Sub(last))
		last, pause = now, tick
		if len(g.meters) == 0 {
			pause = 3 * tick
		}
	}
	g.Withhold(0)
}

func (g *Governor) step(sessions []Session, now time.Time, passed time.Duration) {
	meters := g.measure(sessions, now)
	var load float64
	for _, m := range meters {
		load += m.load
	}
	busy := busyAmong(meters, load)
	for m, weight := range weights(meters, busy, g.Slots) {
		if weight != m.weight && m.Cell.SetWeight(weight) == nil { // it fails as the session ends
			m.weight = weight
		}
	}
	g.crowded.Store(load >= crowdedPart*float64(g.Slots))

	if load >= boostAbove || load >= boostUntilBelow && now.Before(g.boostedUntil) {
		g.boostedUntil = now.Add(boostLinger)
	}
	if now.Before(g.boostedUntil) {
		g.SetJobWeight(boostedWeight * float64(g.WidestJob()))
	} else {
		g.SetJobWeight(1)
	}

	jobTenants, busySlots := g.Jobs()
	g.Withhold(g.slots.next(demand{slots: g.Slots, busySlots: busySlots, load: load, sessionTenants: tenantsOf(busy), jobTenants: jobTenants}, passed))
}

func (g *Governor) measure(sessions []Session, now time.Time) []*meter {
	meters, byCell := make([]*meter, len(sessions)), make(map[Cell]*meter, len(sessions))
	for i, session := range sessions {
		m := g.meters[session.Cell]
		if m == nil {
			m = &meter{Session: session, measuredAt: now, used: session.Cell.CPUTime()}
		} else {
			m.update(session, now)
		}
		meters[i], byCell[session.Cell] = m, m
	}
	g.meters = byCell
	return meters
}

func (m *meter) update(session Session, now time.Time) {
	const idleLoad = 0.001
	passed, isIdle := now.Sub(m.measuredAt), m.load < idleLoad && session.Uses == m.Uses
	m.Session = session
	if isIdle && passed < idleTick {
		return
	}
	used := m.Cell.CPUTime()
	kept := math.Exp(-passed.Seconds() / loadMemory.Seconds())
	m.load = m.load*kept + max((used-m.used).Seconds()/passed.Seconds(), 0)*(1-kept)
	m.measuredAt, m.used = now, used
}
