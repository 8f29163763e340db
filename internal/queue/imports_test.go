//go:build linux

package queue_test

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

func TestImportsAndLayersAreKeptForJustAsLongAsTheyAreNeeded(t *testing.T) {
	r := newRig(t)
	r.host("w", 1)
	all := []string{"first", "second", "layer"}
	for _, digest := range all {
		r.blob(queue.ImageTenant, digest)
	}
	gone := func(want map[string]bool) {
		t.Helper()
		for range 3 {
			r.reapOld(retention)
		}
		missing, err := r.Blobs.Missing(ctx, queue.ImageTenant, all)
		r.must(err)
		r.same("the blobs that are gone", missing, want)
	}
	r.must(r.Imports.Put(ctx, api.Image{Name: "app", Archive: "first"}))
	r.must(r.Templates.StoreRevision(ctx, template.Revision{ID: "r", Image: image.Pinned{Archive: "first"}}))
	r.submit("a:job")
	r.must(r.Imports.Put(ctx, api.Image{Name: "app", Archive: "second"}))
	r.must(errorOf(r.Images.Adopt(ctx, "setup", "layer")))
	r.must(r.Templates.Publish(ctx, template.Revision{ID: "prepared", Image: image.Pinned{Reference: "base", Layer: "layer"}}))
	gone(nil)

	r.finish(r.start("w"), api.StatusSucceeded)
	gone(map[string]bool{"first": true})
	r.must(r.Imports.Remove(ctx, "app"))
	gone(map[string]bool{"first": true, "second": true})
	r.must(r.Templates.KeepOnly(ctx, nil))
	gone(map[string]bool{"first": true, "second": true, "layer": true})
	r.fails(errorOf(r.Images.Get(ctx, "setup")), queue.ErrNotFound)
}
