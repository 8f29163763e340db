//go:build linux

// Package verdicts tests the judge, and that the sandbox changes no verdict. For the latter,
// each program runs as
// a bare process and in every way that a stack with default settings offers, and
// must give its stated result each time.
package verdicts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

var (
	// testDir holds the guest, the stack's folder and the unpacked images.
	testDir string
	stack   *devstack.Stack
	sandq   *client.Client
	logger  = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
)

func TestMain(m *testing.M) {
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (code int, err error) {
	// The usual temporary folder may be on a file system that cannot hold images.
	if testDir, err = os.MkdirTemp("/var/tmp", "sandq-verdicts"); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(testDir)) }()
	if err := testenv.Build(testDir, nil, "cmd/sandq-guest"); err != nil {
		return 0, err
	}
	cfg := devstack.Config{Dir: filepath.Join(testDir, "stack"), Guest: filepath.Join(testDir, runner.GuestName), Log: logger}
	if cfg.Templates, err = template.Load(""); err != nil {
		return 0, err
	}
	if stack, err = devstack.Start(context.Background(), cfg); err != nil {
		return 0, err
	}
	defer func() {
		now := make(chan struct{})
		close(now)
		err = errors.Join(err, stack.Stop(now), testenv.AwaitNoStackTraces(cfg.Dir))
	}()
	if sandq, err = client.New(client.Config{URL: stack.URL, Token: stack.Token}); err != nil {
		return 0, err
	}
	defer sandq.Close()
	return m.Run(), nil
}
