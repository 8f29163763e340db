// Package runtimetune keeps down the CPU that Go's runtime spends on itself.
package runtimetune

import (
	"os"
	"runtime/debug"
)

// ballast is never touched, so it takes no memory. It counts as live, so the
// collector runs less often while the real heap is small.
var ballast []byte

// Apply sets Go's runtime up for a process that does many brief things.
func Apply() {
	if os.Getenv("GOGC") == "" && debug.SetMemoryLimit(-1) > 1<<30 && ballast == nil {
		ballast = make([]byte, 24<<20)
	}
	relaxTimers()
}
