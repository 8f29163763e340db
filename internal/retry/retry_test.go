package retry_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandq/sandq/internal/retry"
)

var errPassing, errFinal = errors.New("passing"), errors.New("final")

func passing(err error) bool { return errors.Is(err, errPassing) }

func TestWhileBacksOffUntilAnOutcomeThatIsNotPassing(t *testing.T) {
	for _, outcome := range []error{nil, errFinal} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var tries []int64
			err := retry.While(t.Context(), passing, func() error {
				if tries = append(tries, time.Since(start).Milliseconds()); len(tries) < 8 {
					return errPassing
				}
				return outcome
			})
			if want := []int64{0, 20, 60, 140, 300, 620, 1120, 1620}; !errors.Is(err, outcome) || !slices.Equal(tries, want) {
				t.Errorf("got %v after tries at %v ms, want %v after %v", err, tries, outcome, want)
			}
		})
	}
}

func TestWhileReturnsTheLastErrorAsSoonAsItsContextEnds(t *testing.T) {
	for patience, want := range map[time.Duration]int{0: 1, 100 * time.Millisecond: 3} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			start, tries := time.Now(), 0
			err := retry.While(ctx, passing, func() error {
				tries++
				return errPassing
			})
			if !passing(err) || tries != want || time.Since(start) != patience {
				t.Errorf("got %v after %d tries and %v, want %d and %v", err, tries, time.Since(start), want, patience)
			}
		})
	}
}
