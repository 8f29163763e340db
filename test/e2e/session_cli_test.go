//go:build linux

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

func TestCommandsHibernateListSnapshotAndCatchUp(t *testing.T) {
	s, key := shared(t), api.NewID()
	id := strings.TrimSpace(s.says(t, "session create --key "+key+" --label chat="+key+" --idle-timeout 1d --on-idle hibernate", 0).stdout)
	s.adoptSession(t, id)
	run := "run --session " + id + " "
	s.says(t, run+"mkfifo pipe", 0)
	// The reader ends only if the writer overtakes it.
	s.says(t, run+"--detach cp pipe kept", 0)
	s.says(t, run+"--parallel cp /etc/passwd pipe", 0)
	s.says(t, run+"rm pipe", 0)
	s.says(t, "session get "+id, 0, "idles", "hibernates", "hibernate after 24h")

	s.says(t, "session hibernate "+id, 0, "hibernated")
	s.says(t, "session get "+id, 0, "files saved")
	s.says(t, "session list --state hibernated --key "+key, 0, id)
	s.says(t, "session list --label chat="+key, 0, id)
	for _, filter := range []string{"--state active", "--worker absent", "--label chat=other"} {
		if got := s.says(t, "session list --json --key "+key+" "+filter, 0); got.stdout != "" {
			t.Errorf("%s lists %s", filter, got.stdout)
		}
	}

	results := "job results --session " + id + " --cursor-file " + filepath.Join(t.TempDir(), "cursor")
	if got := s.says(t, results, 0); strings.Count(got.stdout, "\n") != 4 {
		t.Errorf("the results so far are %s", got.stdout)
	}
	s.says(t, run+"--id "+key+" cat kept", 0, "root:", "processes and Python variables are gone", "files are kept")
	s.says(t, "job get "+key, 0, "state reset")
	if got := s.says(t, results, 0, key, "root:"); strings.Count(got.stdout, "\n") != 1 {
		t.Errorf("the new results are %s", got.stdout)
	}
	s.says(t, "job results --session "+id, 0, "--cursor ")

	snapshot := strings.TrimSpace(s.says(t, "session snapshot "+id+" --name first-"+key+" --ttl 0", 0).stdout)
	s.says(t, "snapshot list --session "+id, 0, snapshot, "never", "first-"+key)
	if got := s.says(t, "snapshot set first-"+key+" --name "+key+" --ttl 2d", 0, snapshot); strings.Contains(got.stdout, "never") {
		t.Errorf("the snapshot is %s", got.stdout)
	}
	s.says(t, "snapshot delete "+key, 0)
	s.says(t, "snapshot get "+snapshot, 125, "snapshot_not_found")
}
