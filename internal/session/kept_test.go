//go:build linux

package session

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestSixtyFifthFileCallWaitsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newSession := func() *Kept {
			return &Kept{users: newUsers(), visits: make(chan struct{}, maxVisits), visiting: t.Context()}
		}
		busy, other := newSession(), newSession()
		admitted, failed := make(chan func(), 100), make(chan error, 100)
		visit := func(ctx context.Context, s *Kept) {
			go func() {
				if done, err := s.Visit(ctx, func() {}); err != nil {
					failed <- err
				} else {
					admitted <- done
				}
			}()
		}
		expect := func(when string, want int) {
			t.Helper()
			if synctest.Wait(); len(admitted) != want {
				t.Fatalf("%s, %d calls are under way, want %d", when, len(admitted), want)
			}
		}
		for range 65 {
			visit(t.Context(), busy)
		}
		expect("of 65", 64)
		(<-admitted)()
		expect("after one has ended", 64)

		impatient, hangUp := context.WithCancel(t.Context())
		visit(impatient, busy)
		visit(t.Context(), other)
		expect("with another session's", 65)
		hangUp()
		if err := <-failed; !errors.Is(err, context.Canceled) {
			t.Errorf("a caller who hung up got %v", err)
		}
		for len(admitted) > 0 {
			(<-admitted)()
		}
		if err := busy.users.awaitNone(t.Context()); err != nil {
			t.Error(err)
		}
	})
}
