//go:build linux

package queue_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/queue/script"
)

func TestEveryScriptCompiles(t *testing.T) {
	r := connect(t, "appendonly no")
	paths, err := filepath.Glob("lua/*.lua")
	r.must(err)
	r.same("whether there are scripts", len(paths) > 0, true)
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".lua")
		if err := script.Load(ctx, r.redis, queue.LoadScript(name)); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
