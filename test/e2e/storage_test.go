//go:build linux

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

const noisyRow = `"shell": "head -c 100000 /dev/urandom | tee out", "outputs": ["out"]`

// newTenantsDesk is a desk for a tenant of its own, so that a purge takes nothing of another test's.
func newTenantsDesk(t *testing.T, rows ...string) (_ *batchDesk, _ *client.Client, run func(code int, args string, notes ...string) string) {
	d := newBatchDesk(t, rows...)
	token, err := d.CreateToken(t.Context(), api.TokenRequest{Tenant: d.mark})
	testenv.Must(t, err)
	return d, d.WithToken(token.Secret), func(code int, args string, notes ...string) string {
		t.Helper()
		cmd := d.cli(args)
		cmd.Env = append(cmd.Env, "SANDQ_TOKEN="+token.Secret)
		return d.ends(cmd, code, notes...).stdout
	}
}

func awaitStored(t *testing.T, c *client.Client, least, most int64) {
	t.Helper()
	testenv.Eventually(t, "the tenant stores what it should", func() bool {
		usage, err := c.Usage(t.Context(), client.UsageOptions{})
		testenv.Must(t, err)
		return usage.Storage[0].StoredBytes >= least && usage.Storage[0].StoredBytes <= most
	})
}

func TestDeletingFreesRoomAndUsageStays(t *testing.T) {
	d, c, run := newTenantsDesk(t, noisyRow, noisyRow)
	run(0, "batch run in -o out")
	rows := d.results(d.read("out"), "1:succeeded", "2:succeeded")
	awaitStored(t, c, 400_000, 401_000)

	run(125, "blob delete "+rows[0].Outputs["out"].Blob, "blob_in_use")
	run(125, "job delete absent "+rows[0].ID, "job_not_found")
	awaitStored(t, c, 200_000, 201_000)
	if job, err := c.Get(t.Context(), rows[0].ID); err != nil || job.Status != api.StatusSucceeded || !job.OutputDeleted || job.Stdout != "" {
		t.Errorf("the deleted job is %+v (%v)", job, err)
	}
	run(0, "batch delete "+rows[0].Batch)
	awaitStored(t, c, 0, 0)

	running, err := c.Submit(t.Context(), api.JobRequest{Argv: []string{"sleep", "600"}})
	testenv.Must(t, err)
	run(125, "job delete "+running.ID, "job_not_final")
	_, err = c.Cancel(t.Context(), running.ID)
	testenv.Must(t, err)
	_, err = c.Wait(t.Context(), running.ID)
	testenv.Must(t, err)

	var usage api.Usage
	testenv.Must(t, json.Unmarshal([]byte(run(0, "usage --json")), &usage))
	var total api.UsageDay // the test may run across midnight
	for _, day := range usage.Days {
		total.Jobs += day.Jobs
		total.SlotSeconds += day.SlotSeconds
		total.StoredBytes = max(total.StoredBytes, day.StoredBytes)
	}
	if total.Jobs != 3 || total.SlotSeconds <= 0 || total.StoredBytes < 400_000 || !strings.Contains(run(0, "usage"), d.mark) {
		t.Errorf("the usage is %+v", usage)
	}
	run(125, "usage --from yesterday", "YYYY-MM-DD")
}

func TestBatchRunCanDeleteWhatItHasSaved(t *testing.T) {
	d, c, run := newTenantsDesk(t, `"shell": "head -c 100000 /dev/urandom"`, noisyRow)
	run(125, "batch run in -o - --delete-saved", "go to a file")
	for range 2 { // the second run resumes, and must keep what the first has saved
		run(0, "batch run in -o out --delete-saved")
		for _, row := range d.results(d.read("out"), "1:succeeded", "2:succeeded") {
			if len(row.RawStdout()) != 100_000 || row.OutputLost {
				t.Errorf("a row is %+v", row.JobInfo)
			}
		}
		awaitStored(t, c, 200_000, 201_000)
	}
	run(1, "batch run in -o elsewhere", "line 1 was deleted before it was fetched")
}

func TestPurgeAndRetentionGoByAge(t *testing.T) {
	d, c, run := newTenantsDesk(t, noisyRow)
	run(0, "batch run in -o out")
	_, err := c.UploadBlob(t.Context(), strings.NewReader(d.mark), int64(len(d.mark)))
	testenv.Must(t, err)
	run(125, "purge --older-than 2", "a unit")
	for _, step := range []struct {
		flags string
		want  api.Purged
	}{{"--older-than 1h", api.Purged{}}, {"--all", api.Purged{Batches: 1, Blobs: 2}}} {
		var got api.Purged
		testenv.Must(t, json.Unmarshal([]byte(run(0, "purge --json "+step.flags)), &got))
		// The batch's output file may have gone with it, before the blobs were counted.
		if got.Batches != step.want.Batches || got.Blobs > step.want.Blobs || got.Blobs < step.want.Blobs/2 {
			t.Errorf("%s deleted %+v", step.flags, got)
		}
	}
	awaitStored(t, c, 0, 0)

	job, err := c.Run(t.Context(), api.JobRequest{Shell: new("head -c 100000 /dev/urandom"), RetentionS: 2})
	testenv.Must(t, err)
	testenv.Eventually(t, "the output is deleted", func() bool {
		info, err := c.Info(t.Context(), job.ID)
		return err == nil && info.OutputDeleted
	})
	awaitStored(t, c, 0, 0)
}
