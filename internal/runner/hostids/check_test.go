//go:build linux

package hostids

import (
	"os"
	"path/filepath"
	"testing"
)

func TestHostAccountWithASandboxsIDIsFound(t *testing.T) {
	for _, c := range []struct {
		file, line string
		clashes    bool
	}{
		{"passwd", "ann:x:1500000000:1000::/home/ann:/bin/sh", false},
		{"passwd", "nfsnobody:x:4294967294:4294967294::/:/bin/false", false},
		{"passwd", "ann:x:1900000000:1000::/home/ann:/bin/sh", true},
		{"group", "staff:x:3000000000:", true},
		{"subuid", "root:1000000:1000000000", false},
		{"subgid", "root:1000000:2000000000", true},
	} {
		etc := t.TempDir()
		if err := os.WriteFile(filepath.Join(etc, c.file), []byte(c.line+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := Check(etc); (err != nil) != c.clashes {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
