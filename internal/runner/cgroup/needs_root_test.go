//go:build linux

package cgroup

// These tests make real cgroups. A file of this name keeps them out of "make test-unit".
