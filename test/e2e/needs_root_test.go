//go:build linux

package e2e

// These tests start real sandboxes. A file of this name keeps them out of "make test-unit".
