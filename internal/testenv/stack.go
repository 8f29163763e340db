//go:build linux

package testenv

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/template"
)

// WithStack calls run, such as a package's m.Run, beside a stack like that of
// "sandq dev", which SANDQ_URL and SANDQ_TOKEN then name. The backend "process"
// needs no root.
func WithStack(backend string, run func() int) (code int, err error) {
	dir, err := os.MkdirTemp("/var/tmp", "sandq-stack") // images need a real disk
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	templates, err := template.Load("")
	if err != nil {
		return 0, err
	}
	if err := Build(dir, nil, "cmd/sandq-guest"); err != nil {
		return 0, err
	}
	stack, err := devstack.Start(context.Background(), devstack.Config{
		Backend: backend, Dir: filepath.Join(dir, "stack"), Guest: filepath.Join(dir, "sandq-guest"), Templates: templates,
		Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return 0, err
	}
	err = errors.Join(os.Setenv("SANDQ_URL", stack.URL), os.Setenv("SANDQ_TOKEN", stack.Token))
	if err == nil {
		code = run()
	}
	return code, errors.Join(err, stack.Stop(nil))
}
