package main

import (
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func TestOutputsStayInTheirFolderAndArriveWholeOrNotAtAll(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("new")) }))
	defer server.Close()
	c, err := client.New(client.Config{URL: server.URL})
	check(t, err)
	t.Chdir(t.TempDir())
	check(t, errors.Join(
		os.Mkdir("dir", 0o777), os.WriteFile("victim", []byte("old"), 0o600), os.WriteFile("dir/corrupt", []byte("old"), 0o600),
		os.Symlink("..", "dir/up"), os.Symlink("../victim", "dir/link")))

	good := api.Artifact{Blob: api.Digest([]byte("new")), Mode: "0700"}
	var notes strings.Builder
	err = saveOutputs(t.Context(), c, &console{stderr: &notes}, map[string]api.Artifact{
		"/a/b": good, "a/b": good, "../victim": good, "up/victim": good, "link": good,
		"corrupt": {Blob: api.Digest([]byte("other"))}, "absent": {Error: api.NewError(api.CodeFileNotFound, "no match")},
	}, "dir")
	if err == nil || !strings.Contains(err.Error(), "4 outputs could not be saved") {
		t.Errorf("got %v", err)
	}
	for _, want := range []string{"a/b was not saved", "../victim was not saved", "up/victim was not saved", "corrupt was not saved", "absent was not collected"} {
		if !strings.Contains(notes.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &notes)
		}
	}
	files := map[string]string{}
	check(t, filepath.Walk(".", func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			files[path] = string(content) + info.Mode().String()[:4]
		}
		return err
	}))
	if want := map[string]string{"victim": "old-rw-", "dir/corrupt": "old-rw-", "dir/a/b": "new-rwx", "dir/link": "new-rwx"}; !maps.Equal(files, want) {
		t.Errorf("got %v, want %v", files, want)
	}
}

func TestRunShowsAFailedBuildOnStderr(t *testing.T) {
	build := &api.Step{Status: api.StatusFailed, ExitCode: 2, Stdout: "compiling\n", Stderr: "main.c:1: error"}
	(&scripted{result: api.JobInfo{Status: api.StatusFailed, ExitCode: &build.ExitCode, Report: api.Report{Build: build}}}).start(t)
	runCLI(t.Context(), "int main(", "run", "--language", "c", "--code", "-").
		expect(t, 2, "", "compiling\nmain.c:1: error\nsandq: the build failed with exit code 2")
}
