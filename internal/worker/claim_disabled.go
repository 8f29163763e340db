//go:build linux && sandq_noclaim

package worker

// claim breaks the at-most-once promise on purpose. The chaos test builds this
// worker to show that its checker notices.
func (j *job) claim() (int, error) { return 1, nil }
