//go:build linux

// Command sandq-guest is PID 1 of every sandbox. A worker mounts and starts it.
package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/sandq/sandq/internal/guest/cell"
	"github.com/sandq/sandq/internal/guest/direct"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/version"
)

// The first thread must stay in the sandbox's namespaces: the thread that makes
// cells finds its way back through it.
func init() { runtime.LockOSThread() }

func main() {
	wire.ApplyRlimits()
	if args := os.Args[1:]; len(args) == 2 && (args[0] == wire.ModeProcess || os.Getpid() == 1) {
		fmt.Fprintln(os.Stderr, "sandq-guest:", direct.Serve(args[0], args[1]))
		os.Exit(1)
	}
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println("sandq-guest version", version.String())
		return
	}
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "sandq-guest runs only inside a sandbox. Keep it beside the worker, which starts it.")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, "sandq-guest:", cell.Serve())
	os.Exit(1)
}
