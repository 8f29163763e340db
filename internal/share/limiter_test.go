package share_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/sandq/sandq/internal/share"
)

// takeAll acquires single units until the tenant gets no more.
func takeAll(l *share.Limiter, tenant string) (releases []func()) {
	for release := l.TryAcquire(tenant, 1); release != nil; release = l.TryAcquire(tenant, 1) {
		releases = append(releases, release)
	}
	return releases
}

func TestEachTenantGetsMostOfWhatIsLeft(t *testing.T) {
	l := share.NewLimiter(1000, share.Ratio)
	for i, want := range []int{800, 160, 32, 6} {
		free := int64(1000 / []int{1, 5, 25, 125}[i])
		if got := len(takeAll(l, string(rune('a'+i)))); got != want || share.Room(0, free) != int64(want) {
			t.Errorf("tenant %d got %d and has the room %d, want %d", i, got, share.Room(0, free), want)
		}
	}
}

func TestAnAmountAboveTheWholeStillLeavesRoom(t *testing.T) {
	l := share.NewLimiter(100, share.Ratio)
	release := l.TryAcquire("heavy", 1<<40)
	if release == nil || l.TryAcquire("heavy", 1) != nil || l.TryAcquire("light", 20) == nil {
		t.Fatal("the heavy tenant should have exactly its share")
	}
	release()
	release()
	if got := len(takeAll(l, "heavy")); got != 64 {
		t.Errorf("after a repeated release, the tenant got %d of the 80 that are free", got)
	}
}

func TestTheTenantThatHoldsLeastGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := share.NewLimiter(10, share.Ratio)
		heavy := takeAll(l, "heavy")
		l.TryAcquire("third", 2)
		ctx, giveUp := context.WithCancel(t.Context())
		answers := map[string]chan error{}
		for _, tenant := range []string{"heavy", "light"} {
			answer := make(chan error, 1)
			answers[tenant] = answer
			go func() {
				_, err := l.Acquire(ctx, tenant, 1)
				answer <- err
			}()
			synctest.Wait()
		}
		if !l.Blocks("heavy") || l.Blocks("absent") {
			t.Error("only a tenant that holds something can block others")
		}
		heavy[0]()
		if err := <-answers["light"]; err != nil {
			t.Errorf("the light tenant got %v", err)
		}
		giveUp()
		if err := <-answers["heavy"]; !errors.Is(err, context.Canceled) || l.Blocks("heavy") {
			t.Errorf("the heavy tenant got %v", err)
		}
	})
}
