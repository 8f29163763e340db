//go:build linux

package client

// These tests start real sandboxes. A file of this name keeps them out of "make test-unit".
