//go:build linux

package blobs_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
)

func (f *fixture) cache(t *testing.T, dir string, budget int64) *blobs.Cache {
	t.Helper()
	cache, err := blobs.OpenCache(f.Store, dir, budget)
	must(t, err)
	return cache
}

// use reads a blob through the cache.
func use(t *testing.T, cache *blobs.Cache, want string) error {
	cached, err := cache.Get(t.Context(), tenant, api.Digest([]byte(want)))
	if err != nil {
		return err
	}
	defer cached.Release()
	if got, err := os.ReadFile(cached.Path); err != nil || string(got) != want {
		return errors.Join(fmt.Errorf("read %d bytes, want %d", len(got), len(want)), err)
	}
	return nil
}

func TestManyUsersShareOneDownload(t *testing.T) {
	f := newFixture(t)
	f.put(t, threeChunks)
	cache := f.cache(t, t.TempDir(), 1<<30)
	gets, err := f.conn.SubscribeSync("$JS.API.DIRECT.GET.SANDQ_BLOBS")
	must(t, errors.Join(err, f.conn.Flush()))
	var users errgroup.Group
	for range 16 {
		users.Go(func() error { return use(t, cache, threeChunks) })
	}
	must(t, errors.Join(users.Wait(), f.bus.Ping(t.Context()), f.conn.Flush()))
	if n, _, _ := gets.Pending(); n != 3 {
		t.Errorf("%d chunks were fetched, want 3", n)
	}
}

func TestCacheDropsWhatHasBeenIdleLongestAndNothingInUse(t *testing.T) {
	f, dir := newFixture(t), t.TempDir()
	held, old, recent, last := f.put(t, "held"), f.put(t, "old."), f.put(t, "new."), f.put(t, "last")
	cache := f.cache(t, dir, 12)
	inUse, err := cache.Get(t.Context(), tenant, held)
	must(t, err)
	defer inUse.Release()
	for _, content := range []string{"new.", "old.", "new.", "last"} {
		must(t, use(t, cache, content))
	}
	files, _ := os.ReadDir(dir)
	if !cache.Has(tenant, held) || cache.Has(tenant, old) || !cache.Has(tenant, recent) || !cache.Has(tenant, last) || len(files) != 3 {
		t.Errorf("the cache holds %v", files)
	}
}

func TestEvictionNeverTakesAFileFromItsUser(t *testing.T) {
	f, dir := newFixture(t), t.TempDir()
	f.put(t, "a")
	f.put(t, "b")
	cache := f.cache(t, dir, 0)
	var users errgroup.Group
	for i := range 200 {
		users.Go(func() error { return use(t, cache, string("ab"[i%2])) })
		if i%5 == 4 {
			must(t, users.Wait())
		}
	}
	if files, _ := os.ReadDir(dir); len(files) != 0 {
		t.Errorf("a cache without a budget holds %v", files)
	}
}

func TestCacheOutlastsARestartButHalfADownloadDoesNot(t *testing.T) {
	f, dir := newFixture(t), t.TempDir()
	f.put(t, "kept")
	must(t, use(t, f.cache(t, dir, 100), "kept"))
	must(t, os.WriteFile(filepath.Join(dir, ".half"), []byte("ke"), 0o600))
	must(t, f.stream.Purge(t.Context()))
	cache := f.cache(t, dir, 100)
	must(t, use(t, cache, "kept"))
	if err := use(t, cache, "never uploaded"); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("got %v, want ErrNotFound", err)
	}
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("the cache holds %v", files)
	}
}

func TestCacheHasNothingForAnotherTenant(t *testing.T) {
	f := newFixture(t)
	digest, cache := f.put(t, "mine"), f.cache(t, t.TempDir(), 100)
	must(t, use(t, cache, "mine"))
	if _, err := cache.Get(t.Context(), "stranger", digest); !errors.Is(err, blobs.ErrNotFound) || cache.Has("stranger", digest) {
		t.Errorf("got %v, want ErrNotFound", err)
	}
}
