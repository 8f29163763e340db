//go:build linux

package faults_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func TestARowWhoseOutputIsLostHasNoVerdictUntilItIsRetried(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, DispatcherFlags: []string{"--storage-mb=16"}})
	const lines = 1_000_000
	quiet, flood := f.Job("print quiet"), f.Job("count "+strconv.Itoa(lines))
	flood.Limits.OutputBytes, flood.StdinBlob = 16<<20, upload(t, f, "kept for the retry")
	var rows bytes.Buffer
	for _, job := range []api.JobRequest{quiet, flood} {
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

	_, lost := run(1, "add --retries 1")
	if lost.Status != api.StatusSucceeded || !lost.OutputLost {
		t.Fatalf("the row is %+v", lost.JobInfo)
	}
	d.Flags = append(d.Flags, "--storage-mb=128")
	d.Restart()
	kept, retried := run(0, "retry 1 of 2, for 1 row", "--retries=2")
	if retried.RetryOf != lost.ID || retried.OutputLost || retried.Stdout != fleet.Count(lines) || kept.RetryOf != "" {
		t.Errorf("after the retry the rows are %+v and %+v", kept.JobInfo, retried.JobInfo)
	}
	if batch, err := f.Client.GetBatch(f.Context(), lost.Batch); err != nil || batch.Round != 1 || batch.Rows != 2 {
		t.Errorf("the batch is %+v (%v)", batch, err)
	}
}
