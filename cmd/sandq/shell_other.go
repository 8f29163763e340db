//go:build !unix

package main

import "os"

// notifyResize does nothing, as only Unix has a signal for it.
func notifyResize(chan<- os.Signal) {}
