//go:build linux

package worker

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	// probeInterval is the least time between two probes, so that a backlog of bad jobs costs few.
	probeInterval = time.Second
	// repairInterval is the time between looks at a faulty machine.
	repairInterval = 500 * time.Millisecond
)

// health decides whether the worker is faulty, and keeps it from taking jobs while it is.
type health struct {
	// glance is a cheap check of the machine. The dear one is probe, which makes a sandbox.
	glance, probe func(context.Context) error
	pause         func() (resume func())
	log           *slog.Logger

	suspicion signal
	questions chan chan error
	current   atomic.Pointer[error]

	// These belong to watch.
	probedAt time.Time
	probeErr error
}

// fault says why no job at all can start here, if that is so.
func (h *health) fault() error {
	if fault := h.current.Load(); fault != nil {
		return *fault
	}
	return nil
}

// suspect has the machine examined, and does not wait.
func (h *health) suspect() { h.suspicion.raise() }

// diagnose is fault after an examination. It returns the error of ctx if that ends first.
func (h *health) diagnose(ctx context.Context) error {
	if fault := h.fault(); fault != nil {
		return fault
	}
	answer := make(chan error, 1)
	select {
	case h.questions <- answer:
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

// watch examines the machine when it is asked to, and again and again while there is a fault.
func (h *health) watch(ctx context.Context) {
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
		case answer = <-h.questions:
		case <-h.suspicion:
		case <-again:
		}
		fault := h.examine(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case fault != nil:
			h.current.Store(&fault)
			if resume == nil {
				resume = h.pause()
				h.log.Error("this worker is faulty, and takes no jobs until it can start them", "error", fault)
			}
		case resume != nil:
			h.current.Store(nil)
			resume()
			resume = nil
			h.log.Info("this worker can start jobs again")
		}
		if answer != nil {
			answer <- fault
		}
	}
}

func (h *health) examine(ctx context.Context) error {
	if err := h.glance(ctx); err != nil {
		h.probedAt = time.Time{}
		return err
	}
	if time.Since(h.probedAt) >= probeInterval {
		h.probeErr = h.probe(ctx)
		h.probedAt = time.Now()
	}
	return h.probeErr
}
