package slots

import (
	"cmp"
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

func neverMove(int, int64, time.Duration) bool { return false }

func ticketOf(tenant string) queue.Ticket { return queue.Ticket{Ref: queue.Ref{Tenant: tenant}} }

// acquire lets a job ask for its slots.
func acquire(t *testing.T, s *Reservation, cpus float64, memoryMB int64) *Reservation {
	go func() { _ = s.Acquire(t.Context(), api.Limits{CPUs: cpus, MemoryMB: memoryMB}, neverMove) }()
	synctest.Wait()
	return s
}

func ask(t *testing.T, c *Scheduler, high bool, cpus float64, memoryMB int64) *Reservation {
	return acquire(t, c.Reserve(queue.Ticket{High: high}), cpus, memoryMB)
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
				if got, want := worker.Widest(), min(int(math.Ceil(c.cpus)), 4); got != want {
					t.Errorf("the widest job has %d slots, want %d", got, want)
				}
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
		running, wide := ask(t, c, false, 1, 1), c.Reserve(queue.Ticket{})
		ctx, giveUp := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- wide.Acquire(ctx, api.Limits{CPUs: 2}, neverMove) }()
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
		downloading := c.Reserve(queue.Ticket{})
		expectRoom(t, c, false)
		downloading.Yield()
	}
	last := c.Reserve(queue.Ticket{})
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
		if err := c.Reserve(queue.Ticket{}).Acquire(t.Context(), api.Limits{CPUs: 1}, neverMove); !errors.Is(err, ErrNoSlotSoon) {
			t.Fatalf("got %v", err)
		}
		expectRoom(t, c, false)
		running.Close()
		expectRoom(t, c, true)
	})
}

func TestJobsOfSessionsNeitherTakeSlotsNorWaitForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 1000)
		session := func() *Reservation { return acquire(t, c.ReserveInSession(), 1, 0) }
		first, second := session(), session()
		expectRoom(t, c, true)
		other, third := ask(t, c, false, 1, 1), session()
		expectRoom(t, c, false)
		expectGrants(t, "xxxx", first, second, other, third)
	})
}

func TestWithheldSlotsGoToNoNewJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(2, 1000)
		c.Withhold(1)
		expectRoom(t, c, true)
		ask(t, c, false, 1, 1)
		expectRoom(t, c, false)
		c.Withhold(0)
		expectRoom(t, c, true)
	})
}

func TestAWideJobMovesAndLeavesItsSlotToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(2, 1000)
		ask(t, c, false, 1, 1)
		wide := c.Reserve(queue.Ticket{})
		elsewhere := func(slots int, memoryMB int64, waited time.Duration) bool {
			return slots == 2 && memoryMB == 500 && waited >= time.Second
		}
		if err := wide.Acquire(t.Context(), api.Limits{CPUs: 2, MemoryMB: 500}, elsewhere); !errors.Is(err, ErrNoSlotSoon) {
			t.Fatalf("got %v", err)
		}
		wide.Close()
		expectRoom(t, c, false)
		time.Sleep(2 * moveInterval)
		expectRoom(t, c, true)
	})
}

func TestMemoryThatSessionsUseHoldsBackEveryJobButTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(4, 1000)
		c.SetSessionMemory(700)
		first, second := ask(t, c, false, 1, 400), ask(t, c, false, 1, 400)
		expectGrants(t, "x-", first, second)
		if promised := c.SetSessionMemory(200); promised != 400 {
			t.Errorf("%d MiB were promised", promised)
		}
		expectGrants(t, "xx", first, second)
	})
}

func TestOneTenantsDownloadsLeaveRoomForAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 1000)
		var err error
		for range c.MaxJobs() {
			err = cmp.Or(err, c.Reserve(ticketOf("heavy")).BeginDownload(t.Context()))
		}
		if other := c.Reserve(ticketOf("light")).BeginDownload(t.Context()); !errors.Is(err, ErrTooManyDownloads) || other != nil {
			t.Errorf("the heavy tenant got %v, and the light one %v", err, other)
		}
	})
}
