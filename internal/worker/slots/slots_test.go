package slots

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/sandq/sandq/api"
)

// ask admits a job, and lets it ask for its slots.
func ask(t *testing.T, c *Scheduler, high bool, cpus float64, memoryMB int64) *Reservation {
	s := c.Reserve(high)
	go func() { _ = s.Acquire(t.Context(), api.Limits{CPUs: cpus, MemoryMB: memoryMB}) }()
	synctest.Wait()
	return s
}

func expectGrants(t *testing.T, want string, reservations ...*Reservation) {
	t.Helper()
	got := ""
	for _, s := range reservations {
		got += map[bool]string{true: "x", false: "-"}[s.Granted()]
	}
	if got != want {
		t.Fatalf("the grants are %s, want %s", got, want)
	}
}

func expectRoom(t *testing.T, c *Scheduler, want bool) {
	t.Helper()
	ended, end := context.WithCancel(t.Context())
	end()
	if got := c.AwaitRoom(ended) > 0; got != want {
		t.Fatalf("room is %v, want %v", got, want)
	}
}

func TestSharesFollowCPUsAndMemory(t *testing.T) {
	for name, c := range map[string]struct {
		cpus     float64
		memoryMB int64
		shares   string
		busy     int
	}{
		"small":                    {1, 100, "xxx", 3},
		"part of a CPU":            {0.1, 100, "xxx", 3},
		"CPUs round up":            {1.5, 100, "xx-", 4},
		"memory fits exactly":      {1, 500, "xx-", 2},
		"memory runs out":          {1, 501, "x--", 1},
		"more CPUs than there are": {64, 100, "x--", 4},
		"more memory than there":   {1, 1 << 40, "x--", 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				worker := New(4, 1000)
				next := func() *Reservation { return ask(t, worker, false, c.cpus, c.memoryMB) }
				expectGrants(t, c.shares, next(), next(), next())
				if got := worker.Busy(); got != c.busy {
					t.Errorf("%d slots are busy, want %d", got, c.busy)
				}
			})
		})
	}
}

func TestLineIsStrictWithHighJobsFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(2, 1000)
		running, wide, narrow := ask(t, c, false, 1, 1), ask(t, c, false, 2, 1), ask(t, c, false, 1, 1)
		expectGrants(t, "x--", running, wide, narrow)
		expectRoom(t, c, false)

		line := []*Reservation{ask(t, c, true, 2, 1), ask(t, c, true, 2, 1), wide, narrow}
		for i, want := range []string{"x---", "-x--", "--x-", "---x"} {
			running.Close()
			expectGrants(t, want, line...)
			running = line[i]
		}
		expectRoom(t, c, true)
	})
}

func TestJobThatGivesUpLetsTheLineMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(2, 1000)
		running, wide := ask(t, c, false, 1, 1), c.Reserve(false)
		ctx, giveUp := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- wide.Acquire(ctx, api.Limits{CPUs: 2}) }()
		synctest.Wait()
		narrow := ask(t, c, false, 1, 1)
		giveUp()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Fatalf("Acquire returned %v", err)
		}
		expectGrants(t, "x-x", running, wide, narrow)
	})
}

func TestTicketCountsAgainstRoomUntilItYields(t *testing.T) {
	c := New(1, 1000)
	for range c.MaxJobs() - 1 {
		expectRoom(t, c, true)
		downloading := c.Reserve(false)
		expectRoom(t, c, false)
		downloading.Yield()
	}
	last := c.Reserve(false)
	last.Yield()
	expectRoom(t, c, false)
	last.Close()
	expectRoom(t, c, true)
}

func TestShareIsReturnedOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 1000)
		first, second, third := ask(t, c, false, 1, 1), ask(t, c, false, 1, 1), ask(t, c, false, 1, 1)
		first.Yield()
		first.Yield()
		first.Close()
		expectGrants(t, "-x-", first, second, third)
	})
}

func TestIntakeWakesWhenTheLastPauseEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 1000)
		resumes, woken := []func(){c.Pause(), c.Pause()}, make(chan int, 1)
		go func() { woken <- c.AwaitRoom(t.Context()) }()
		for _, resume := range resumes {
			if synctest.Wait(); len(woken) > 0 {
				t.Fatal("the intake woke during a pause")
			}
			resume()
		}
		if room := <-woken; room != 1 {
			t.Fatalf("the room is %d", room)
		}
	})
}

func TestJobThatComesWithoutAFreeSlotGoesBackIfItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 1000)
		running := ask(t, c, false, 1, 1)
		if err := c.Reserve(false).Acquire(t.Context(), api.Limits{CPUs: 1}); !errors.Is(err, ErrNoSlotSoon) {
			t.Fatalf("got %v", err)
		}
		expectRoom(t, c, false)
		running.Close()
		expectRoom(t, c, true)
	})
}

func TestBusySessionsDoNotStarveOtherJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 1000)
		session := func() *Reservation {
			s := c.ReserveInSession()
			go func() { _ = s.Acquire(t.Context(), api.Limits{CPUs: 1}) }()
			synctest.Wait()
			return s
		}
		first, second := session(), session()
		expectRoom(t, c, true)
		other, third := ask(t, c, false, 1, 1), session()
		expectRoom(t, c, false)
		first.Close()
		second.Close()
		expectGrants(t, "x-", other, third)
	})
}
