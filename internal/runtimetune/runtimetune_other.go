//go:build !linux

package runtimetune

// RelaxTimers does nothing on this system.
func RelaxTimers() {}
