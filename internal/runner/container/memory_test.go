//go:build linux

package container

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// overFor returns a guard whose container is over its limit for a while, or until its largest process is killed.
func overFor(d time.Duration) *memoryGuard {
	ends := time.Now().Add(d)
	var killed atomic.Bool
	return &memoryGuard{
		ceiling: 100,
		used: func() (int64, error) {
			if killed.Load() || !time.Now().Before(ends) {
				return 50, nil
			}
			return 150, nil
		},
		killLargest: func(context.Context) (bool, error) {
			killed.Store(true)
			return true, nil
		},
	}
}

func TestGuardKillsOnlyIfTheShortageLasts(t *testing.T) {
	for lasts, want := range map[time.Duration]int64{pollInterval / 2: 0, time.Hour: 1} {
		synctest.Test(t, func(t *testing.T) {
			guard := overFor(lasts)
			stop := guard.start()
			time.Sleep(time.Minute) // on the test's own clock
			stop()
			if got := guard.kills.Load(); got != want {
				t.Errorf("a shortage of %s had %d victims", lasts, got)
			}
		})
	}
}
