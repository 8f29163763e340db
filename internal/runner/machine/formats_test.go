//go:build linux

package machine

import (
	"os"
	"reflect"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/statedir"
)

const sessionOfVersion1 = `{"v":1,"name":"default:desk","workdir":"/work","image_digest":"sha256:ab","image_config":{"Env":["A=1"]},` +
	`"user":"1000","env":["B=2"],"disk_mb":16,"cpus":0.5}`

// dirWithSession returns a worker's folder that has one session, with the id "s".
func dirWithSession(t *testing.T, record string) statedir.Dir {
	t.Helper()
	dir := t.TempDir()
	if err := os.MkdirAll(dir+"/sessions/s", 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(dir+"/sessions/s/session.json", []byte(record), 0o600); err != nil {
		t.Fatal(err)
	}
	return statedir.Dir(dir)
}

func TestSessionFileOfVersion1IsRead(t *testing.T) {
	want := guestsession.Record{
		V: 1, Name: "default:desk", Workdir: "/work", Digest: "sha256:ab", Config: ocispec.ImageConfig{Env: []string{"A=1"}},
		User: "1000", Env: []string{"B=2"}, DiskMB: 16, CPUs: 0.5,
	}
	got, err := guestsession.ReadRecord(dirWithSession(t, sessionOfVersion1), "s")
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestSessionOfALaterReleaseIsLeftAlone(t *testing.T) {
	m := &Machine{dir: dirWithSession(t, strings.Replace(sessionOfVersion1, "1", "2", 1))}
	err := m.adoptSessions(t.Context())
	if _, gone := os.Stat(m.dir.Session("s") + "/session.json"); err == nil || !strings.HasSuffix(err.Error(), "upgrade sandq") || gone != nil {
		t.Errorf("got %v and %v", err, gone)
	}
}
