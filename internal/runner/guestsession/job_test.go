//go:build linux

package guestsession

import (
	"errors"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/verdict"
)

type shortage struct {
	Monitor
	killed, atLimit bool
}

func (s shortage) MemoryShortage() (killed, atLimit bool) { return s.killed, s.atLimit }

func TestWhoIsToBlameForALackOfMemory(t *testing.T) {
	const host = api.Status("")
	for name, c := range map[string]struct {
		status   api.Status
		ownKills int64
		onlyJob  bool
		session  shortage
		want     api.Status
	}{
		"its own process, at the limit":    {api.StatusFailed, 1, false, shortage{atLimit: true}, api.StatusOutOfMemory},
		"its own process, below the limit": {api.StatusFailed, 1, false, shortage{}, host},
		"another job's process":            {api.StatusFailed, 0, false, shortage{atLimit: true}, api.StatusFailed},
		"a process of no known job":        {api.StatusFailed, 0, false, shortage{killed: true, atLimit: true}, api.StatusOutOfMemory},
		"a success among other jobs":       {api.StatusSucceeded, 1, false, shortage{atLimit: true}, api.StatusSucceeded},
		"a success of the only job":        {api.StatusSucceeded, 1, true, shortage{atLimit: true}, api.StatusOutOfMemory},
	} {
		got, err := blameMemory(result{outcome: runner.Outcome{Status: c.status}, memoryKills: c.ownKills}, c.onlyJob, c.session)
		if got.Status != c.want || errors.Is(err, verdict.ErrHostOutOfMemory) != (c.want == host) {
			t.Errorf("%s: got %q and %v", name, got.Status, err)
		}
	}
}
