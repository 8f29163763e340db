//go:build linux

package soak_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet/noise"
)

func expectOverShare(t *testing.T, err error) {
	t.Helper()
	if refusal := refusalOf(err); refusal.Code != api.CodeStorageFull || refusal.Details.Rule != api.RuleStorageShare || !strings.Contains(refusal.Suggestion, "sandq purge") {
		t.Fatalf("got %#v, want a refusal that says what to delete", err)
	}
}

// floodOutput runs a batch until its backlog waits for room. It then reads and deletes each row's output.
func (s *soak) floodOutput(t *testing.T) {
	const rowBytes = 1_000_000
	ctx, rows := t.Context(), 10*s.storeBytes/rowBytes+1
	batch := submitBatch(t, s.heavy, rows, func(line int) []string { return []string{fmt.Sprint("noise ", rowBytes+line)} })
	s.Eventually("the backlog waits for room", func() bool {
		queued := must(s.heavy.List(ctx, client.ListOptions{Status: api.StatusQueued, Limit: 1}))(t).Jobs
		return len(queued) > 0 && must(s.heavy.Waiting(ctx, queued[0].ID))(t).Reason == api.WaitStorage
	})
	_, err := s.heavy.UploadBlob(ctx, strings.NewReader("more"), 4)
	expectOverShare(t, err)
	stored := storedBytes(t, s.heavy)
	if t.Logf("the backlog waits at %d of %d MiB", stored>>20, s.storeBytes>>20); stored < int64(s.storeBytes/2) {
		t.Error("a tenant should get most of the store")
	}

	read := 0
	for job, err := range s.heavy.BatchResults(ctx, batch, client.ResultOptions{}) {
		testenv.Must(t, err)
		if read++; job.Status != api.StatusSucceeded || !bytes.Equal(job.RawStdout(), noise.Bytes(rowBytes+int(job.Line))) {
			t.Fatalf("a row is %+v", job.JobInfo)
		}
		must(s.heavy.DeleteJob(ctx, job.ID))(t)
	}
	if read != rows {
		t.Errorf("%d of %d rows came", read, rows)
	}
	must(s.heavy.DeleteBatch(ctx, batch))(t)
}

// floodSnapshots takes snapshots until it is refused, purges them, and goes on.
func (s *soak) floodSnapshots(t *testing.T) {
	session, size, refusals := openSession(t, s.heavy, api.Limits{DiskMB: 128}), s.storeBytes/8, 0
	for taken := 0; taken < 80; {
		_, err := s.heavy.Run(t.Context(), inSession(session, fmt.Sprint("write ", size+taken)))
		if err == nil {
			_, err = s.heavy.SnapshotSession(t.Context(), session)
		}
		if err == nil {
			taken++
			continue
		}
		expectOverShare(t, err)
		refusals++
		s.purgeDownTo(t, s.heavy, int64(size+size/10))
		// A dispatcher admits jobs by its last reading of the ledger's counts, which may be from before the purge.
		s.Eventually("jobs are admitted again", func() bool {
			_, err := s.heavy.Run(t.Context(), jobOf())
			return err == nil
		})
	}
	if refusals < 10 {
		t.Errorf("writing ten times the store's size was refused only %d times", refusals)
	}
}

// floodCases sends many solutions of one problem, and deletes nothing.
func (s *soak) floodCases(t *testing.T) {
	const caseBytes, caseCount = 60_000, 8
	cases := make([]api.Case, caseCount)
	for i := range cases {
		cases[i] = api.Case{StdinBase64: noise.Bytes(caseBytes + i)}
	}
	batch := must(s.heavy.CreateBatch(t.Context(), api.BatchRequest{}))(t).ID
	rows := 10 * s.storeBytes / (caseBytes * caseCount)
	testenv.Must(t, s.heavy.AppendBatch(t.Context(), batch, func(yield func(api.BatchRow, error) bool) {
		for line := range rows {
			job := jobOf(fmt.Sprint("exit ", min(line%50, 1))) // every 50th row passes
			if job.Cases, job.StopOnFailure = cases, true; !yield(api.BatchRow{Line: int64(line + 1), Job: job}, nil) {
				return
			}
		}
	}))
	must(s.heavy.CloseBatch(t.Context(), batch))(t)
	for job, err := range s.heavy.BatchResults(t.Context(), batch, client.ResultOptions{}) {
		testenv.Must(t, err)
		if rows--; job.Passed == nil || *job.Passed != (job.Line%50 == 1) {
			t.Fatalf("a row is %+v", job.JobInfo)
		}
	}
	if stored := storedBytes(t, s.heavy); rows != 0 || stored > 2*caseBytes*caseCount {
		t.Errorf("%d rows are missing, and the tenant stores %d bytes", rows, stored)
	}
}
