package main

import "github.com/spf13/cobra"

// hostCommands returns the commands that work on this machine's own kernel.
func hostCommands() []*cobra.Command { return []*cobra.Command{devCommand(), doctorCommand()} }
