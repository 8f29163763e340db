// Package wakeup tells a loop that it has something to do.
package wakeup

// Signal wakes the one loop that receives from it. Several raises may wake it only once.
type Signal chan struct{}

// New returns a signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
