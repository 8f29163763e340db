//go:build linux

package queue_test

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

func TestImageIsKeptForJustAsLongAsSomethingMayStartFromIt(t *testing.T) {
	for name, use := range map[string]func(*rig) (end func()){
		"job": func(r *rig) func() {
			r.submit("a:job")
			return func() { r.finish(r.start("w"), api.StatusSucceeded) }
		},
		"row that may be retried": func(r *rig) func() {
			ref := r.batch("a:b", 1)
			r.must(r.Rows.Append(ctx, ref, newRows(2, 2, func(job *queue.NewJob) { job.Revision = "new" })))
			r.finish(r.start("w"), api.StatusLost)
			return func() { r.must(r.Batches.Cancel(ctx, ref)) }
		},
		"hibernated session": func(r *rig) func() {
			ref := r.session("a:k", lifetime(0, 0, ""))
			r.hibernate(ref, "files")
			return func() { r.must(errorOf(r.Sessions.Delete(ctx, ref))) }
		},
		"checkpoint of a lost session": func(r *rig) func() {
			ref := r.session("a:k", lifetime(0, 0, ""))
			r.save(ref, queue.SaveCheckpoint, "files")
			r.fail(ref, queue.SandboxFailed)
			return func() { r.must(errorOf(r.Sessions.Delete(ctx, ref))) }
		},
		"session": func(r *rig) func() {
			ref := r.session("a:k", lifetime(0, 0, ""))
			return func() { r.must(errorOf(r.Sessions.Delete(ctx, ref))) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.host("w", 1)
			for _, id := range []string{"r", "new"} {
				r.blob(queue.ImageTenant, id)
				r.must(errorOf(r.Images.Adopt(ctx, "key of "+id, id)))
				r.must(r.Templates.Publish(ctx, template.Revision{ID: id, Image: image.Pinned{Archive: id}}))
			}
			gone := func(want map[string]bool) {
				for range 3 {
					r.reapOld(retention)
				}
				missing, err := r.Blobs.Missing(ctx, queue.ImageTenant, []string{"r", "new"})
				r.must(err)
				r.same("the images that are gone", missing, want)
			}
			end := use(r)
			gone(nil)
			end()
			gone(map[string]bool{"r": true})
			r.fails(errorOf(r.Images.Get(ctx, "key of r")), queue.ErrNotFound)
		})
	}
}
