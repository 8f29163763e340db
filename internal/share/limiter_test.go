package share_test

import (
	"context"
	"errors"
	"fmt"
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
	for tenant, c := range []struct{ free, want int64 }{{1000, 800}, {200, 160}, {40, 32}, {8, 6}} {
		if got := int64(len(takeAll(l, fmt.Sprint(tenant)))); got != c.want || share.Room(0, c.free) != c.want {
			t.Errorf("tenant %d got %d and has the room %d, want %d", tenant, got, share.Room(0, c.free), c.want)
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
		l := share.NewLimiter(20, share.Ratio)
		l.TryAcquire("large", 16)
		l.TryAcquire("heavy", 2)
		release := l.TryAcquire("brief", 2)
		ctx, giveUp := context.WithCancel(t.Context())
		answers := map[string]chan error{}
		// Either of these fits what is released, but not both.
		for amount, tenant := range []string{"heavy", "light"} {
			answer := make(chan error, 1)
			answers[tenant] = answer
			go func() {
				_, err := l.Acquire(ctx, tenant, int64(amount+1))
				answer <- err
			}()
			synctest.Wait()
		}
		release()
		if err := <-answers["light"]; err != nil {
			t.Errorf("the light tenant got %v", err)
		}
		if !l.Blocks("large") {
			t.Error("the tenant that holds most does not count as blocking the one that waits")
		}
		giveUp()
		if err := <-answers["heavy"]; !errors.Is(err, context.Canceled) || l.Blocks("large") {
			t.Errorf("the heavy tenant got %v", err)
		}
	})
}
