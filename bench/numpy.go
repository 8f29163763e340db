//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

const (
	numpyConfig = `templates:
  numpy:
    image: {packages: [bash, coreutils, python3, python3-numpy]}
    preload: [numpy]
`
	numpyProgram = `import numpy as np
a = np.random.default_rng(1).random((50, 50))
x = np.linalg.solve(a, a.sum(axis=1))
assert np.allclose(x, 1)
print(x.mean())
`
)

// benchNumpy measures a program that spends most of its time on an import.
func benchNumpy(ctx context.Context, b *bench) error {
	config := filepath.Join(b.work, "config.yaml")
	if err := os.WriteFile(config, []byte(numpyConfig), 0o600); err != nil {
		return err
	}
	templates, err := template.Load(config)
	if err != nil {
		return err
	}
	host, err := b.openBare(ctx, templates["numpy"])
	if err != nil {
		return err
	}
	dir, err := host.save("main.py", numpyProgram)
	if err != nil {
		return err
	}
	b.dispatcherArgs = []string{"--config", config}
	b.onEnd(func() error { b.dispatcherArgs = nil; return nil })
	s, err := b.startStack(ctx)
	if err != nil {
		return err
	}
	if err := s.awaitTemplate(ctx, "numpy"); err != nil {
		return err
	}
	job := func(ctx context.Context) error {
		return s.succeed(ctx, api.JobRequest{Template: "numpy", Code: new(numpyProgram)})
	}
	if _, err := sustain(ctx, callers, sustainedSpan, job); err != nil { // fills the pool
		return err
	}
	ours, baseline, err := b.alternate(func() (float64, error) { return sustain(ctx, callers, sustainedSpan, job) }, func() (float64, error) {
		return sustain(ctx, cores, sustainedSpan, func(ctx context.Context) error {
			got, err := host.run(ctx, dir, "/usr/bin/python3", "main.py")
			if err == nil && !got.succeeded {
				return fmt.Errorf("it fails without a sandbox: %s", got.output)
			}
			return err
		})
	})
	if err == nil {
		b.add(row{what: "A short numpy program, sustained", unit: "/s", ours: ours, against: "bare python3", baseline: baseline, target: atLeast(5)})
	}
	return err
}
