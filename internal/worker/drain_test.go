package worker

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestIntakeOpensOnlyWhileTheLedgerSaysThatTheWorkerIsNotDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, opened := newDrainState(), make(chan context.Context, 1)
		await := func() {
			acceptCtx, _ := d.awaitOpen(t.Context())
			opened <- acceptCtx
		}
		go await()
		synctest.Wait()
		if len(opened) > 0 {
			t.Fatal("it opened before the first heartbeat")
		}
		d.set(false)
		acceptCtx := <-opened

		if !d.set(true) || acceptCtx.Err() == nil || d.intakeStopped() {
			t.Fatal("a drain must close the intake, which takes its time to stop")
		}
		go await()
		synctest.Wait()
		if len(opened) > 0 || !d.intakeStopped() {
			t.Fatal("it is not stopped during the drain")
		}
		d.set(false)
		if err := (<-opened).Err(); err != nil {
			t.Fatal(err)
		}
	})
}
