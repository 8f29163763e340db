// Package health decides whether a worker can start jobs at all, and stops its intake while it cannot.
package health

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/wakeup"
)

const (
	// probeInterval is the least time between two probes, so that a backlog of bad jobs costs few.
	probeInterval = time.Second
	// repairInterval is the time between looks at a faulty machine.
	repairInterval = 500 * time.Millisecond
)

// Config is what a monitor uses.
type Config struct {
	// QuickCheck costs little. Probe makes a sandbox.
	QuickCheck, Probe func(context.Context) error
	PauseIntake       func() (resume func())
	Log               *slog.Logger
}

// Monitor examines the machine while Watch runs.
type Monitor struct {
	cfg            Config
	checkRequested wakeup.Signal
	requests       chan chan error
	current        atomic.Pointer[error]

	// These belong to Watch.
	probedAt time.Time
	probeErr error
}

// New returns the monitor of a machine that is taken to be sound.
func New(cfg Config) *Monitor {
	return &Monitor{cfg: cfg, checkRequested: wakeup.New(), requests: make(chan chan error)}
}

// Fault says why no job at all can start here, if that is so.
func (m *Monitor) Fault() error {
	if fault := m.current.Load(); fault != nil {
		return *fault
	}
	return nil
}

// RequestCheck has the machine examined, and does not wait.
func (m *Monitor) RequestCheck() { m.checkRequested.Raise() }

// Diagnose returns the known fault, or else checks the machine and returns what it finds.
// It returns the error of ctx if that ends first.
func (m *Monitor) Diagnose(ctx context.Context) error {
	if fault := m.Fault(); fault != nil {
		return fault
	}
	answer := make(chan error, 1)
	select {
	case m.requests <- answer:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case fault := <-answer:
		return fault
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Watch examines the machine when it is asked to, and again and again while there is a fault.
func (m *Monitor) Watch(ctx context.Context) {
	var resume func()
	for {
		var again <-chan time.Time
		if resume != nil {
			again = time.After(repairInterval)
		}
		var answer chan error
		select {
		case <-ctx.Done():
			return
		case answer = <-m.requests:
		case <-m.checkRequested:
		case <-again:
		}
		fault := m.examine(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case fault != nil:
			m.current.Store(&fault)
			if resume == nil {
				resume = m.cfg.PauseIntake()
				m.cfg.Log.Error("this worker is faulty, and takes no jobs until it can start them", "error", fault)
			}
		case resume != nil:
			m.current.Store(nil)
			resume()
			resume = nil
			m.cfg.Log.Info("this worker can start jobs again")
		}
		if answer != nil {
			answer <- fault
		}
	}
}

func (m *Monitor) examine(ctx context.Context) error {
	if err := m.cfg.QuickCheck(ctx); err != nil {
		m.probedAt = time.Time{}
		return err
	}
	if time.Since(m.probedAt) >= probeInterval {
		m.probeErr = m.cfg.Probe(ctx)
		m.probedAt = time.Now()
	}
	return m.probeErr
}
