package replybudget

import (
	"testing"
	"testing/synctest"
)

func TestATenantThatHasItsHalfWaitsAloneAndIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := New()
		first, second := budget.For("heavy"), budget.For("heavy")
		if !first.TryReserve(largePoolBytes/2) || second.TryReserve(LargeBytes) || first.BlocksOthers() {
			t.Fatal("want the first reply to take the tenant's half, with nobody waiting")
		}
		if !budget.For("other").TryReserve(LargeBytes) || !budget.For("heavy").TryReserve(LargeBytes-1) {
			t.Error("it holds up another tenant, or a normal reply")
		}
		reserved := make(chan error)
		go func() { reserved <- second.Reserve(t.Context(), LargeBytes) }()
		synctest.Wait()
		if !first.BlocksOthers() {
			t.Error("the wait goes unnoticed")
		}
		first.Release()
		if err := <-reserved; err != nil {
			t.Error(err)
		}
	})
}

func TestSmallPiecesCountOnceTheyAddUp(t *testing.T) {
	reply := New().For("team")
	if !reply.TryReserve(smallBytes-1) || reply.Counts() {
		t.Error("a small reply counts")
	}
	if !reply.TryReserve(1) || !reply.Counts() {
		t.Error("a reply that has grown does not count")
	}
}
