//go:build linux

package faults_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/test/fleet/noise"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func TestARowWhoseOutputIsLostHasNoVerdictUntilItIsRetried(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerFlags: []string{"--drain-timeout=1s"}, DispatcherFlags: []string{"--storage-mb=16"}})
	quiet, loud := f.Job("print quiet"), f.Job(fmt.Sprint("noise ", 14<<20))
	loud.Limits.OutputBytes, loud.StdinBlob = 16<<20, upload(t, f, "kept for the retry")
	var rows bytes.Buffer
	for _, job := range []api.JobRequest{quiet, loud} {
		job.ID = ""
		testenv.Must(t, json.NewEncoder(&rows).Encode(job))
	}
	d, out := f.Dispatchers[0], filepath.Join(t.TempDir(), "out")
	run := func(code int, note string, flags ...string) (first, second api.Job) {
		t.Helper()
		cmd := exec.CommandContext(f.Context(), fleet.Program(t, "cmd/sandq"), append([]string{"batch", "run", "-", "-o", out}, flags...)...)
		cmd.Env, cmd.Stdin = []string{"SANDQ_URL=http://" + d.HTTP.Addr, "SANDQ_TOKEN=" + f.Token}, bytes.NewReader(rows.Bytes())
		notes, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(notes), note) {
			t.Fatalf("got %v and\n%swant exit %d and %q", cmd.ProcessState, notes, code, note)
		}
		written, err := os.ReadFile(out)
		testenv.Must(t, err)
		results := json.NewDecoder(bytes.NewReader(written))
		testenv.Must(t, results.Decode(&first))
		testenv.Must(t, results.Decode(&second))
		return first, second
	}

	// Only a worker that has to stop gives up output.
	go func() {
		for retry.Sleep(t.Context(), 50*time.Millisecond) {
			if f.Ledger.HExists(t.Context(), "sandq:store", "waiting:default").Val() {
				f.Workers[0].Terminate()
				return
			}
		}
	}()
	_, lost := run(1, "add --retries 1")
	if lost.Status != api.StatusSucceeded || !lost.OutputLost {
		t.Fatalf("the row is %+v", lost.JobInfo)
	}
	d.Flags = append(d.Flags, "--storage-mb=128")
	d.Restart()
	f.Workers[0].Restart()
	kept, retried := run(0, "retry 1 of 2, for 1 row", "--retries=2")
	if retried.RetryOf != lost.ID || retried.OutputLost || !bytes.Equal(retried.RawStdout(), noise.Bytes(14<<20)) || kept.RetryOf != "" {
		t.Errorf("after the retry the rows are %+v and %+v", kept.JobInfo, retried.JobInfo)
	}
	if batch, err := f.Client.GetBatch(f.Context(), lost.Batch); err != nil || batch.Round != 1 || batch.Rows != 2 {
		t.Errorf("the batch is %+v (%v)", batch, err)
	}
}
