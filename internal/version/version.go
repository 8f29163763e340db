// Package version says which sandq this is.
package version

import "runtime/debug"

// String returns the version that the Go toolchain recorded.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
