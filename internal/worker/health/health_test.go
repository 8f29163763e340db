package health

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestIntakeIsPausedUntilAProbePassesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		var probes atomic.Int64
		paused, resumed := make(chan struct{}, 1), make(chan struct{})
		m := New(Config{
			QuickCheck: func(context.Context) error { return nil },
			Probe: func(context.Context) error {
				probes.Add(1)
				if broken.Load() {
					return errors.New("no sandbox")
				}
				return nil
			},
			PauseIntake: func() func() {
				paused <- struct{}{}
				return func() { close(resumed) }
			},
			Log: slog.New(slog.DiscardHandler),
		})
		go m.Watch(t.Context())

		for range 100 {
			if err := m.Diagnose(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if probes.Load() != 1 || len(paused) > 0 {
			t.Fatalf("a backlog of bad jobs cost %d probes and %d pauses", probes.Load(), len(paused))
		}

		broken.Store(true)
		time.Sleep(probeInterval)
		if m.Diagnose(t.Context()) == nil || m.Fault() == nil || len(paused) != 1 {
			t.Fatal("the worker is not faulty")
		}
		broken.Store(false)
		<-resumed
		if err := m.Fault(); err != nil {
			t.Fatal(err)
		}
	})
}
