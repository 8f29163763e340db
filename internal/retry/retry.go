// Package retry repeats calls that are safe to repeat.
package retry

import (
	"context"
	"time"
)

const (
	firstPause = 20 * time.Millisecond
	lastPause  = 500 * time.Millisecond
)

// While calls try until its error is nil or not passing, or until ctx ends. It
// always calls it once, and returns its last error.
func While(ctx context.Context, passing func(error) bool, try func() error) error {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		if err := try(); err == nil || !passing(err) || !Sleep(ctx, pause) {
			return err
		}
	}
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
