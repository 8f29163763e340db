//go:build linux

package queue_test

import (
	"testing"
	"time"

	"github.com/sandq/sandq/internal/queue"
)

func TestASaveThatArrivesLateDoesNotClaimTheWritesSince(t *testing.T) {
	r, ref := sessionRig(t, lifetime(0, 0, ""))
	save := queue.Save{Kind: queue.SaveCheckpoint, Number: 1, Files: r.storeFiles("a", "files"), AsOf: r.now, Age: time.Second}
	r.pass(5 * time.Second)
	session, err := r.Hosting.RecordSave(ctx, r.record(ref).Placement(), save)
	r.must(err)
	r.same("the time of the files", session.Info().SavedAt, save.AsOf.Add(-time.Second))
}
