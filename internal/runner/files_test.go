//go:build linux

package runner_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

func wantFileError(t *testing.T, err error, code api.Code) {
	t.Helper()
	if typed, ok := errors.AsType[*api.Error](err); !ok || typed.Code != code {
		t.Errorf("want %s, got %v", code, err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func contentOf(t *testing.T, files runner.Files, name string) string {
	t.Helper()
	var content strings.Builder
	testenv.Must(t, errorOf(files.ReadFile(t.Context(), name, 1<<20, &content)))
	return content.String()
}

// endless is content that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestFileCallsOnAnImageWithNoTools(t *testing.T) {
	s, ctx := sandboxOf(t, testenv.NewImage(t, testenv.ImageConfig{},
		testenv.ImageFile{Path: "/secret", Content: "x", Mode: 0o600},
		testenv.ImageFile{Path: "/app/lib/a", Content: "from the image"},
		testenv.ImageFile{Path: "/shm", Link: "dev/shm"})), t.Context()
	stage := func(t *testing.T, user string) runner.Files {
		testenv.Must(t, s.Reset(ctx))
		testenv.Must(t, s.Stage(ctx, &command("none").as(user).limit(api.Limits{DiskMB: 16}).Job))
		return s.Files()
	}
	write := func(files runner.Files, name, content string) error {
		return errorOf(files.Write(ctx, name, nil, strings.NewReader(content)))
	}

	t.Run("grep and list", func(t *testing.T) {
		files := stage(t, "")
		testenv.Must(t, errors.Join(write(files, "a:b.txt", "x\nls -n (\n"), write(files, "sub/\xff", "-N")))
		found, err := files.Grep(ctx, api.Grep{Pattern: "-n ("})
		if m := found.Matches; err != nil || len(m) != 1 || m[0].Path != "a:b.txt" || m[0].Line != 2 || m[0].Text != "ls -n (" {
			t.Errorf("got %+v, %v", found, err)
		}
		list, err := files.Glob(ctx, api.FileSearch{}, "/work/s*/*")
		if f := list.Files; err != nil || len(f) != 1 || f[0].Path != "/work/sub/\uFFFD" || contentOf(t, files, f[0].RawPath()) != "-N" {
			t.Errorf("got %+v, %v", list, err)
		}
		wantFileError(t, errorOf(files.Grep(ctx, api.Grep{Pattern: "(", Regex: true})), api.CodeInvalidRequest)
		wantFileError(t, errorOf(files.List(ctx, api.FileSearch{Path: "missing"}, 1)), api.CodeFileNotFound)
	})

	t.Run("the user's rights", func(t *testing.T) {
		files := stage(t, "1000:2000")
		if info, err := files.Write(ctx, "mine", new(uint32(0o444)), strings.NewReader("x")); err != nil || info.UID != 1000 || info.GID != 2000 {
			t.Errorf("got %+v, %v", info, err)
		}
		testenv.Must(t, errorOf(files.Mkdir(ctx, "closed", new(uint32(0)))))
		for _, err := range []error{
			errorOf(files.ReadFile(ctx, "/secret", 9, io.Discard)), write(files, "mine", "y"), errorOf(files.Write(ctx, "/app/new", nil, endless{})),
			errorOf(files.Remove(ctx, "/app", true)), errorOf(files.Move(ctx, "/secret", "taken", false)),
			errorOf(files.List(ctx, api.FileSearch{Path: "closed"}, 1)), files.Pack(ctx, ".", runner.Packing{}, io.Discard),
		} {
			wantFileError(t, err, api.CodePermissionDenied)
		}
		list, err := files.List(ctx, api.FileSearch{}, 2)
		if err != nil || len(list.Files) != 2 || len(list.Failed) != 1 || list.Failed[0].Path != "closed" {
			t.Errorf("got %+v, %v", list, err)
		}
		var archive bytes.Buffer
		testenv.Must(t, files.Pack(ctx, ".", runner.Packing{KeepGoing: true}, &archive))
		entries := tar.NewReader(&archive)
		testenv.Must(t, errorOf(entries.Next()))
		if header, err := entries.Next(); err != nil || !strings.Contains(header.PAXRecords[api.TarFailureRecord], "permission_denied") {
			t.Errorf("got %+v, %v", header, err)
		}
	})

	t.Run("root moves the image's folders, but not the system's", func(t *testing.T) {
		files := stage(t, "")
		testenv.Must(t, errorOf(files.Move(ctx, "/app", "moved", false)))
		if got := contentOf(t, files, "moved/lib/a"); got != "from the image" {
			t.Errorf("got %q", got)
		}
		wantFileError(t, errorOf(files.Stat(ctx, "/app", false)), api.CodeFileNotFound)
		wantFileError(t, write(files, "/shm", "x"), api.CodeUnsafePath)
		wantFileError(t, errorOf(files.Remove(ctx, "/proc", true)), api.CodeUnsafePath)
		wantFileError(t, errorOf(files.Remove(ctx, "/", true)), api.CodePermissionDenied)
	})

	t.Run("a write that fails leaves the old file and no other", func(t *testing.T) {
		files := stage(t, "")
		testenv.Must(t, write(files, "a", "old"))
		wantFileError(t, errorOf(files.Write(ctx, "a", nil, endless{})), api.CodeDiskFull)
		// It fits once, in its temporary file, but not twice.
		wantFileError(t, errorOf(files.Append(ctx, "a", io.LimitReader(endless{}, 10<<20))), api.CodeDiskFull)
		if _, err := files.Write(ctx, "a", nil, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrClosedPipe))); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
		if got := contentOf(t, files, "a"); got != "old" {
			t.Errorf("got %.20q", got)
		}
		testenv.Must(t, errorOf(files.Remove(ctx, "a", false)))
		testenv.Eventually(t, "the folder is empty", func() bool { return errorOf(files.Remove(ctx, ".", false)) == nil })
	})

	t.Run("more calls at once than the guest may have threads", func(t *testing.T) {
		const calls = 300
		files := stage(t, "")
		var begun, ended sync.WaitGroup
		begun.Add(calls)
		for i := range calls {
			r, w := io.Pipe()
			ended.Go(func() {
				fmt.Fprintf(w, "%03d", i)
				begun.Done()
				begun.Wait()
				fmt.Fprintln(w)
				_ = w.Close()
			})
			ended.Go(func() {
				defer r.Close()
				if _, err := files.Append(ctx, "log", r); err != nil {
					t.Error(err)
				}
			})
		}
		ended.Wait()
		if log := contentOf(t, files, "log"); len(log) != 4*calls || len(strings.Fields(log)) != calls {
			t.Errorf("got %q", log)
		}
	})

	t.Run("a later cell is out of reach", func(t *testing.T) {
		earlier := stage(t, "")
		later := stage(t, "")
		if write(earlier, "a", "x") == nil {
			t.Error("it was written")
		}
		wantFileError(t, errorOf(later.Stat(ctx, "a", false)), api.CodeFileNotFound)
	})
}
