//go:build linux

package client_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/testenv"
)

// TestMain gives the examples a real stack.
func TestMain(m *testing.M) {
	code, err := testenv.WithStack("containerd", m.Run)
	err = errors.Join(err, goleak.Find())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
