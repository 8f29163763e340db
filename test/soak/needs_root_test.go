//go:build linux

package soak_test

// These tests start real sandboxes. A file of this name keeps them out of "make test-unit".
