//go:build !linux

package runtimetune

func relaxTimers() {}
