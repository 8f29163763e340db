//go:build linux

package machine

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestSessionFileOfVersion1IsReadAndANewerOneIsLeftAlone(t *testing.T) {
	const golden = `{"v":1,"name":"default:desk","workdir":"/work","image_digest":"sha256:ab","image_config":{"Env":["A=1"]},` +
		`"user":"1000","env":["B=2"],"disk_mb":16,"cpus":0.5}`
	want := sessionFile{
		V: 1, Name: "default:desk", Workdir: "/work", Digest: "sha256:ab", Config: ocispec.ImageConfig{Env: []string{"A=1"}},
		User: "1000", Env: []string{"B=2"}, DiskMB: 16, CPUs: 0.5,
	}
	var got sessionFile
	if err := json.Unmarshal([]byte(golden), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}

	r := &Machine{dir: t.TempDir(), namespace: Namespace(t.Name(), t.TempDir())}
	path := r.sessionDir("s") + "/session.json"
	if err := os.MkdirAll(r.sessionDir("s"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(strings.Replace(golden, "1", "2", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	err := r.adoptSessions(t.Context())
	if _, gone := os.Stat(path); err == nil || !strings.HasSuffix(err.Error(), "upgrade sandq") || gone != nil {
		t.Errorf("got %v and %v", err, gone)
	}
}
