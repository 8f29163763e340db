//go:build linux

package session

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

func TestSixtyFifthFileCallWaitsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := &Keeper{ctx: t.Context(), kept: map[queue.Ref]*Kept{}}
		busy, other := queue.Ref{ID: "busy"}, queue.Ref{ID: "other"}
		admitted, failed := make(chan func(), 100), make(chan error, 100)
		visit := func(ctx context.Context, ref queue.Ref) {
			k.find(ref).cell.Store(new(runner.Session(struct{ runner.Session }{}))) // which a visit never enters
			go func() {
				if _, done, err := k.Visit(ctx, ref, func() {}); err != nil {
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
		k.find(busy).users.Wait()
	})
}
