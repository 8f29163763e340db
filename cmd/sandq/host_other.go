//go:build !linux

package main

import "github.com/spf13/cobra"

// hostCommands returns none: running sandboxes takes Linux.
func hostCommands() []*cobra.Command { return nil }
