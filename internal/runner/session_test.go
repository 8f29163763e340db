//go:build linux

package runner_test
