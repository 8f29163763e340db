package warmpool

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var roomy = Config{Cap: 32, IdleTimeout: time.Minute}

func TestASandboxIsReusedOnlyByItsTenantAndKind(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		first := w.use(w.kind("a"), "")
		equal(t, "the same tenant's sandbox", w.use(w.kind("a"), ""), first)
		equal(t, "shared with another tenant", w.use(w.kind("a"), "blue") == first, false)
		equal(t, "shared with another kind", w.use(w.kind("b"), "") == first, false)
		equal(t, "resets", first.count("Reset"), 2)
		equal(t, "stats", w.Stats(), Stats{Ready: 3, Hits: 1, Misses: 3})
	})
}

func TestLeasePrefersTheMostRecentlyUsedSandboxThenASpare(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		a := w.kind("a")
		w.keep(a, 2)
		older, newer := w.lease(a, "red"), w.lease(a, "red")
		older.Release()
		after(time.Millisecond)
		newer.Release()
		after(time.Second)
		equal(t, "after the refill", w.Stats(), Stats{Ready: 4, Hits: 2})
		leases := []*Lease[*fake]{w.lease(a, "red"), w.lease(a, "red"), w.lease(a, "red")}
		equal(t, "first", leases[0].Sandbox, newer.Sandbox)
		equal(t, "second", leases[1].Sandbox, older.Sandbox)
		for _, l := range leases {
			equal(t, "hit", l.Hit, true)
			l.Release()
		}
	})
}

func TestAWaiterCountsOnAResetUnlessItIsSlow(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		for range 100 {
			w.lease(w.kind("a"), "red").Release()
		}
		equal(t, "sandboxes for 100 jobs in a row", len(w.all()), 1)
		slow := w.lease(w.kind("a"), "red")
		w.set(when(slow.Sandbox, "Reset", time.Minute, nil))
		slow.Release()
		next := w.lease(w.kind("a"), "red")
		equal(t, "stats", w.Stats(), Stats{Leased: 1, Resetting: 1, Hits: 100, Misses: 2})
		next.Release()
	})
}

func TestAWaiterTakesAReleasedSandboxThatBeatsItsStart(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		first := w.lease(w.kind("a"), "red")
		time.AfterFunc(10*time.Millisecond, first.Release)
		second := w.lease(w.kind("a"), "red")
		equal(t, "sandbox", second.Sandbox, first.Sandbox)
		after(time.Second)
		equal(t, "the new one is a spare", w.use(w.kind("a"), "blue"), w.all()[1])
		second.Release()
	})
}

func TestWaitersAtTheCapAreServedInOrderWhateverTheirTenant(t *testing.T) {
	inWorld(t, Config{Cap: 1}, func(t *testing.T, w *world) {
		held := w.lease(w.kind("a"), "red")
		served := make(chan int, 5)
		for i, tenant := range []string{"red", "blue", "red", "red", "blue"} {
			go func() {
				l := w.lease(w.kind("a"), tenant)
				served <- i
				l.Release()
			}()
			synctest.Wait()
		}
		held.Release()
		for i := range 5 {
			equal(t, "served", <-served, i)
		}
	})
}

func TestStartsAreBoundedAndWaitersComeBeforeSpares(t *testing.T) {
	inWorld(t, Config{Cap: 12}, func(t *testing.T, w *world) {
		leases := make(chan *Lease[*fake])
		for range 10 {
			go func() { leases <- w.lease(w.kind("a"), "red") }()
		}
		synctest.Wait()
		w.keep(w.kind("b"), 12)
		for i, f := range w.all() {
			equal(t, f.id+" is a spare", f.key == "b", i >= 10)
		}
		equal(t, "most Starts at once", w.burst, maxStarts)
		equal(t, "stats", w.Stats(), Stats{Leased: 10, Ready: 2, Misses: 10})
		for range 10 {
			(<-leases).Release()
		}
	})
}

func TestASandboxIsDestroyedInsteadOfReused(t *testing.T) {
	for name, end := range map[string]func(*world, Kind[*fake], *Lease[*fake]){
		"when discarded": func(_ *world, _ Kind[*fake], l *Lease[*fake]) { l.Discard(); l.Release() },
		"when its reset fails": func(w *world, _ Kind[*fake], l *Lease[*fake]) {
			w.set(when(l.Sandbox, "Reset", 0, errBroken))
			l.Release()
		},
		"when its check fails": func(w *world, _ Kind[*fake], l *Lease[*fake]) {
			w.set(when(l.Sandbox, "Check", 0, errBroken))
			l.Release()
		},
		"at MaxJobs":            func(w *world, k Kind[*fake], l *Lease[*fake]) { l.Release(); w.use(k, "red"); w.use(k, "red") },
		"at MaxAge, on release": func(_ *world, k Kind[*fake], l *Lease[*fake]) { after(k.MaxAge); l.Release() },
		"at MaxAge, while idle": func(_ *world, k Kind[*fake], l *Lease[*fake]) { l.Release(); after(k.MaxAge) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Config{Cap: 4}, func(t *testing.T, w *world) {
				kind := w.kind("a")
				kind.MaxJobs, kind.MaxAge = 3, time.Minute
				l := w.lease(kind, "red")
				end(w, kind, l)
				equal(t, "reused", w.use(kind, "red") == l.Sandbox, false)
				equal(t, "destroyed", l.Sandbox.destroyed(), true)
			})
		})
	}
}

func TestEndingALeaseTwiceDoesNotTouchTheNextOne(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		first := w.lease(w.kind("a"), "red")
		first.Release()
		second := w.lease(w.kind("a"), "red")
		first.Discard()
		equal(t, "stats", w.Stats(), Stats{Leased: 1, Hits: 1, Misses: 1})
		second.Release()
	})
}

func TestATinyMaxAgeStillServes(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		kind := w.kind("a")
		kind.MaxAge = time.Nanosecond
		equal(t, "destroyed after its job", w.use(kind, "red").destroyed(), true)
	})
}

func TestLeaseFailsWhenNoSandboxBecomesReady(t *testing.T) {
	for name, c := range map[string]struct {
		behave behaviour
		want   error
		made   int
	}{
		"Start fails":       {when(nil, "Start", time.Second, errBroken), errBroken, 1},
		"Start hangs":       {when(nil, "Start", 24*time.Hour, nil), context.DeadlineExceeded, 1},
		"each dies at once": {when(nil, "Check", 0, errBroken), errBroken, maxFailedChecks},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, roomy, func(t *testing.T, w *world) {
				w.set(c.behave)
				if _, err := w.Lease(t.Context(), w.kind("a"), "red"); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
				after(time.Second)
				equal(t, "made", len(w.all()), c.made)
				equal(t, "stats", w.Stats(), Stats{})
			})
		})
	}
}

func TestAWaiterThatGivesUpCostsNoSandbox(t *testing.T) {
	for _, call := range []string{"Start", "Check"} {
		inWorld(t, roomy, func(t *testing.T, w *world) {
			w.set(when(nil, call, 2*time.Second, nil))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := w.Lease(ctx, w.kind("a"), "red")
			equal(t, "error", err, context.DeadlineExceeded)
			after(2 * time.Second)
			equal(t, "the next tenant's sandbox", w.use(w.kind("a"), "blue"), w.all()[0])
		})
	}
}

func TestRefillsBackOffPerKindAndRecover(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		w.set(func(f *fake, call string) (time.Duration, error) {
			if f.key == "bad" && call == "Start" {
				return 0, errBroken
			}
			return healthy(f, call)
		})
		for range 60 {
			w.Keep([]Minimum[*fake]{{w.kind("bad"), 2}, {w.kind("good"), 1}, {w.kind("good"), 3}})
			after(time.Second)
		}
		equal(t, "tries in a minute", len(w.all())-3, 8)
		equal(t, "while one kind fails", w.Stats(), Stats{Ready: 3})
		w.set(healthy)
		after(time.Minute)
		equal(t, "afterwards", w.Stats(), Stats{Ready: 5})
	})
}

func TestASpareThatDiesWhileIdleIsReplaced(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		w.keep(w.kind("a"), 1)
		dead := w.all()[0]
		w.set(when(dead, "Check", 0, errBroken))
		after(healthInterval)
		equal(t, "destroyed", dead.destroyed(), true)
		equal(t, "stats", w.Stats(), Stats{Ready: 1})
	})
}

func TestIdleExtrasAreReapedButTheMinimumStays(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		w.keep(w.kind("a"), 3)
		used := w.use(w.kind("a"), "red")
		w.keep(w.kind("a"), 2)
		equal(t, "before the timeout", w.Stats().Ready, 4)
		after(2 * roomy.IdleTimeout)
		equal(t, "the tenant's is destroyed", used.destroyed(), true)
		equal(t, "after the timeout", w.Stats().Ready, 2)
		equal(t, "made", len(w.all()), 4)
		w.Keep(nil)
		after(time.Second)
		equal(t, "with no minimum", w.Stats().Ready, 0)
	})
}

func TestOnlyTheOldestIdleSandboxIsEvictedAtTheCap(t *testing.T) {
	inWorld(t, Config{Cap: 3}, func(t *testing.T, w *world) {
		for _, tenant := range []string{"red", "blue", "green", "red", "gold"} {
			w.use(w.kind("a"), tenant)
		}
		for i, f := range w.all() {
			equal(t, f.id+" is destroyed", f.destroyed(), i == 1)
		}
	})
}

func TestRefillsAndEvictionsDoNotThrash(t *testing.T) {
	inWorld(t, Config{Cap: 2}, func(t *testing.T, w *world) {
		w.keep(w.kind("spare"), 2)
		once := w.kind("once")
		once.MaxJobs = 1
		for range 20 {
			w.use(once, "red")
		}
		equal(t, "spares made", len(w.all())-20, 2+2) // the minimum, and one per pause rather than per job
		after(evictionPause)
		equal(t, "spares once the pressure ends", w.Stats().Ready, 2)
	})
}

func TestAFailedDestroyIsRetriedAndStillCounts(t *testing.T) {
	inWorld(t, Config{Cap: 2}, func(t *testing.T, w *world) {
		stuck := w.lease(w.kind("a"), "red")
		w.set(when(stuck.Sandbox, "Destroy", 0, errBroken))
		stuck.Discard()
		idle := w.use(w.kind("a"), "red")
		w.use(w.kind("a"), "blue")
		equal(t, "the idle one made the room", idle.destroyed(), true)
		after(time.Hour)
		equal(t, "tries in an hour", stuck.Sandbox.count("Destroy"), 8+119) // doubling up to 30 s, then every 30 s
		equal(t, "destroying", w.Stats().Destroying, 1)
		w.set(healthy)
		after(time.Minute)
		equal(t, "destroyed", stuck.Sandbox.destroyed(), true)
	})
}

func TestRetireDestroysTheUnleasedSandboxesOfOneKind(t *testing.T) {
	inWorld(t, roomy, func(t *testing.T, w *world) {
		a := w.kind("a")
		held, released, idle := w.lease(a, "red"), w.lease(a, "red"), w.use(a, "blue")
		w.use(w.kind("b"), "red")
		released.Release()
		equal(t, "error", w.Retire(t.Context(), "a"), nil)
		equal(t, "both are gone", idle.destroyed() && released.Sandbox.destroyed(), true)
		equal(t, "stats", w.Stats(), Stats{Leased: 1, Ready: 1, Misses: 4})
		held.Release()
	})
}

func TestCloseRefusesWaitersAndSaysWhatIsLeft(t *testing.T) {
	inWorld(t, Config{Cap: 2}, func(t *testing.T, w *world) {
		held, stuck := w.lease(w.kind("a"), "red"), w.lease(w.kind("a"), "red")
		w.set(when(stuck.Sandbox, "Destroy", 0, errBroken))
		stuck.Discard()
		refused := make(chan error, 2)
		wait := func() {
			_, err := w.Lease(t.Context(), w.kind("a"), "red")
			refused <- err
		}
		go wait()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := w.Close(ctx)
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "a-0 (leased), a-1 (being destroyed: broken)") {
			t.Errorf("Close returned %v", err)
		}
		wait()
		equal(t, "the earlier lease", <-refused, ErrClosed)
		equal(t, "the later lease", <-refused, ErrClosed)
		held.Release()
		after(time.Second)
		equal(t, "destroyed on release", held.Sandbox.destroyed(), true)
		equal(t, "resets", held.Sandbox.count("Reset"), 0)
	})
}

func TestRandomFaultsNeverShareOrLeakASandbox(t *testing.T) {
	for seed := range uint64(10) {
		inWorld(t, Config{Cap: 6, IdleTimeout: time.Second}, func(t *testing.T, w *world) {
			faults := rand.New(rand.NewPCG(seed, 0))
			w.set(func(_ *fake, call string) (time.Duration, error) {
				takes := usualTime[call] << faults.IntN(6) / 4
				if faults.IntN(12) == 0 {
					return takes, errBroken
				}
				return takes, nil
			})
			kinds := []Kind[*fake]{w.kind("a"), w.kind("b")}
			kinds[0].MaxJobs, kinds[1].MaxAge = 5, 3*time.Second
			w.keep(kinds[0], 2)
			var slots sync.WaitGroup
			for slot := range uint64(8) {
				slots.Go(func() {
					random := rand.New(rand.NewPCG(seed, slot+1))
					for range 50 {
						randomJob(t, w, kinds[random.IntN(2)], random)
					}
				})
			}
			slots.Wait()
			if stats := w.Stats(); stats.Hits == 0 || stats.Hits+stats.Misses < 200 {
				t.Errorf("seed %d served too little: %+v", seed, stats)
			}
		})
	}
}

func randomJob(t *testing.T, w *world, kind Kind[*fake], random *rand.Rand) {
	tenant, patience := fmt.Sprint("tenant", random.IntN(2)), time.Hour
	switch random.IntN(20) {
	case 0:
		equal(t, "Retire", w.Retire(t.Context(), kind.Key), nil)
	case 1, 2:
		patience = 100 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	l, err := w.Lease(ctx, kind, tenant)
	if err != nil {
		if patience == time.Hour && !errors.Is(err, errBroken) {
			t.Errorf("a waiter starved: %v", err)
		}
		return
	}
	defer l.Release()
	f := l.Sandbox
	if f.key != kind.Key || f.tenant != "" && f.tenant != tenant {
		t.Errorf("%s of %s was leased as %s to %s", f.id, f.tenant, kind.Key, tenant)
	}
	f.tenant = tenant
	if f.call(t.Context(), "job") != nil {
		l.Discard()
	}
}
