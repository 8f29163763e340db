package warmpool

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBroken = errors.New("broken")

// world is a pool of fakes on a fake clock. It fails the test when the pool
// passes its cap, overlaps calls, uses a destroyed sandbox or leaves one behind.
type world struct {
	*Pool[*fake]
	t *testing.T

	mu               sync.Mutex
	made             []*fake
	alive            int
	startsNow, burst int
	behave           behaviour
}

// behaviour decides how long a call takes and how it ends.
type behaviour func(f *fake, call string) (time.Duration, error)

var usualTime = map[string]time.Duration{
	"Start": 150 * time.Millisecond, "Check": 100 * time.Microsecond, "Reset": 4 * time.Millisecond, "Destroy": 30 * time.Millisecond,
	"job": 20 * time.Millisecond,
}

func healthy(_ *fake, call string) (time.Duration, error) { return usualTime[call], nil }

// when changes one call, for one sandbox or, if only is nil, for all.
func when(only *fake, name string, takes time.Duration, err error) behaviour {
	return func(f *fake, call string) (time.Duration, error) {
		if call == name && (only == nil || f == only) {
			return takes, err
		}
		return healthy(f, call)
	}
}

func inWorld(t *testing.T, config Config, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Pool: New[*fake](config), t: t, behave: healthy}
		test(t, w)
		w.set(healthy)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := w.Close(ctx); err != nil || w.alive != 0 {
			t.Errorf("Close returned %v, and %d sandboxes exist", err, w.alive)
		}
	})
}

func (w *world) set(b behaviour) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.behave = b
}

func (w *world) all() []*fake {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.made
}

func (w *world) kind(key string) Kind[*fake] {
	return Kind[*fake]{Key: key, New: func() *fake {
		w.mu.Lock()
		defer w.mu.Unlock()
		f := &fake{world: w, key: key, id: fmt.Sprintf("%s-%d", key, len(w.made)), calls: map[string]int{}}
		w.made = append(w.made, f)
		if w.alive++; w.alive > w.config.Cap {
			w.t.Errorf("%d sandboxes exist under a cap of %d", w.alive, w.config.Cap)
		}
		return f
	}}
}

func (w *world) keep(kind Kind[*fake], n int) {
	w.Keep([]Minimum[*fake]{{Kind: kind, Ready: n}})
	after(time.Second)
}

func (w *world) lease(kind Kind[*fake], tenant string) *Lease[*fake] {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), 5*time.Second)
	defer cancel()
	l, err := w.Lease(ctx, kind, tenant)
	if err != nil {
		w.t.Fatalf("lease %s for %s: %v", kind.Key, tenant, err)
	}
	return l
}

// use runs one job, lets the pool settle, and returns the job's sandbox.
func (w *world) use(kind Kind[*fake], tenant string) *fake {
	w.t.Helper()
	l := w.lease(kind, tenant)
	l.Release()
	after(time.Second)
	return l.Sandbox
}

func after(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

type fake struct {
	world      *world
	id, key    string
	calls      map[string]int
	busy, gone bool
	// tenant is written by jobs, with only the lease to order them.
	tenant string
}

func (f *fake) String() string                    { return f.id }
func (f *fake) ID() string                        { return f.id }
func (f *fake) Start(ctx context.Context) error   { return f.call(ctx, "Start") }
func (f *fake) Check(ctx context.Context) error   { return f.call(ctx, "Check") }
func (f *fake) Reset(ctx context.Context) error   { return f.call(ctx, "Reset") }
func (f *fake) Destroy(ctx context.Context) error { return f.call(ctx, "Destroy") }

func (f *fake) call(ctx context.Context, name string) error {
	w := f.world
	w.mu.Lock()
	if f.busy || f.gone || name != "Destroy" && f.calls["Destroy"] > 0 {
		w.t.Errorf("%s of %s, which is busy or destroyed", name, f.id)
	}
	f.busy = true
	f.calls[name]++
	if name == "Start" {
		w.startsNow++
		w.burst = max(w.burst, w.startsNow)
	}
	takes, err := w.behave(f, name)
	w.mu.Unlock()

	select {
	case <-time.After(takes):
	case <-ctx.Done():
		err = ctx.Err()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	f.busy = false
	if name == "Start" {
		w.startsNow--
	}
	if name == "Destroy" && err == nil {
		f.gone = true
		w.alive--
	}
	return err
}

func (f *fake) count(call string) int {
	f.world.mu.Lock()
	defer f.world.mu.Unlock()
	return f.calls[call]
}

func (f *fake) destroyed() bool {
	f.world.mu.Lock()
	defer f.world.mu.Unlock()
	return f.gone
}
