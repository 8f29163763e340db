package session

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestACheckpointFreezesNoBriefJob(t *testing.T) {
	for takes, wantWait := range map[time.Duration]time.Duration{time.Second: time.Second, time.Hour: longJob} {
		synctest.Test(t, func(t *testing.T) {
			cell, began := cellToSave{users: newUsers()}, time.Now()
			enters := func(kind use) bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err := cell.users.enter(ctx, kind)
				return err == nil
			}
			leave, _ := cell.users.enter(t.Context(), foregroundJob)
			defer time.AfterFunc(takes, leave).Stop()

			release := cell.HoldJobs(t.Context())
			if waited := time.Since(began); waited != wantWait {
				t.Errorf("it waited %v for a job that takes %v", waited, takes)
			}
			if enters(foregroundJob) || !enters(call) {
				t.Error("during the freeze a job got in, or a file call did not")
			}
			if release(); !enters(foregroundJob) {
				t.Error("after the freeze no job gets in")
			}
		})
	}
}
