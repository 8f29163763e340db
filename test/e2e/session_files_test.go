//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// filesSession is a session for one test, and the Go client's way to its files.
type filesSession struct {
	*stack
	client.Files
	id string
}

func newFilesSession(t *testing.T) filesSession {
	t.Helper()
	s := shared(t)
	c, err := client.New(client.Config{URL: s.dev.URL, Token: s.dev.Token})
	testenv.Must(t, err)
	session, err := c.AcquireSession(t.Context(), api.SessionRequest{})
	testenv.Must(t, err)
	t.Cleanup(func() {
		defer c.Close()
		_, err := c.DeleteSession(context.Background(), session.ID)
		testenv.Must(t, err)
	})
	return filesSession{s, c.Files(session.ID), session.ID}
}

// line turns "GET /stat?path=a" into a request to the session's files.
func (f filesSession) line(short string) string {
	return strings.Replace(short, " ", " /v1/sessions/"+f.id+"/files", 1)
}

func (f filesSession) sh(t *testing.T, script string) string {
	t.Helper()
	request := shell(script)
	request.Session = f.id
	job := f.run(t, request)
	if job.Status != api.StatusSucceeded {
		t.Fatalf("%s: %s: %s", script, job.Status, job.Stderr)
	}
	return job.Stdout
}

func TestFileRoutesAnswerAndRefuseByName(t *testing.T) {
	f := newFilesSession(t)
	const picture = "\x89PNG\r\n\x1a\n\x00\xff"
	for _, c := range []struct{ line, body, want string }{
		{"PUT ?path=new/%FF.png&mode=0600", picture, `"path_base64":"bmV3L/8ucG5n","type":"file","size":10,"mode":"0600"`},
		{"GET ?path=/work/new/%FF.png", "", picture},
		{"POST /append?path=a:b.txt", "one\n", `"size":4`},
		{"POST /append?path=a:b.txt", "ls -n\nend", `"size":13`},
		{"GET /grep?pattern=-N&ignore_case=true", "", `{"matches":[{"path":"a:b.txt","line":2,"text":"ls -n"}],"failed":[],"truncated":false}`},
		{"POST /mkdir?path=x/y&mode=0700", "", `"type":"directory","size":0,"mode":"0700"`},
		{"POST /move?path=new&to=x/y/z", "", `"path":"x/y/z"`},
		{"GET /glob?pattern=**/*.png&path=x", "", "\"path\":\"x/y/z/\uFFFD.png\""},
		{"GET /list?depth=5&limit=2", "", `"truncated":true`},
		{"GET /stat?path=/bin", "", `"target":"usr/bin"`},
	} {
		if got := f.call(t, f.line(c.line), c.body); got.status != 200 || !strings.Contains(string(got.body), c.want) {
			t.Errorf("%s: HTTP %d: %s", c.line, got.status, got.body)
		}
	}
	for line, code := range map[string]api.Code{
		"GET /list?path=missing": api.CodeFileNotFound, "GET /tar?path=missing": api.CodeFileNotFound, "GET ?path=x": api.CodeIsADirectory,
		"GET ?path=a:b.txt&max_bytes=12": api.CodeFileTooLarge, "GET /tar?max_bytes=20": api.CodeFileTooLarge, "PUT ?path=dir/": api.CodeIsADirectory,
		"DELETE ?path=x": api.CodeDirectoryNotEmpty, "POST /move?path=x&to=a:b.txt": api.CodeFileExists, "GET ?path=/proc/1/environ": api.CodeUnsafePath,
		"DELETE ?recursive=true": api.CodeInvalidRequest, "GET ?path=../x": api.CodeInvalidRequest, "GET ?path=a&offset=1&lines=1": api.CodeInvalidRequest,
		"GET /grep?pattern=(&regex=true": api.CodeInvalidRequest, "GET /glob?pattern=[": api.CodeInvalidRequest, "PUT ?path=a&mode=999": api.CodeInvalidRequest,
		"PUT /tar": api.CodeInvalidRequest, "GET /list?limit=10001": api.CodeLimitExceeded, "GET ?path=a&colour=1": api.CodeUnknownField,
	} {
		t.Run(line, func(t *testing.T) { f.call(t, f.line(line), "").refusal(t, code) })
	}
	f.other.call(t, f.line("GET ?path=a:b.txt"), "").refusal(t, api.CodeSessionNotFound)

	f.call(t, "POST /v1/sessions/"+f.id+"/pause", "")
	part, err := f.Open(t.Context(), "a:b.txt", api.FileRange{FirstLine: 2, Lines: 1, MaxBytes: 6})
	testenv.Must(t, err)
	defer part.Close()
	if got, err := io.ReadAll(part); err != nil || string(got) != "ls -n\n" || part.Offset != 4 || part.Size != 13 {
		t.Errorf("got %q, %v of %+v", got, err, part)
	}
	if got := decode[api.Session](t, f.call(t, "GET /v1/sessions/"+f.id, "")).State; got != api.SessionActive {
		t.Errorf("after a file call, the session is %s", got)
	}

	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	testenv.Must(t, errors.Join(archive.WriteHeader(&tar.Header{Name: "../out"}), archive.WriteHeader(&tar.Header{Name: "in"}), archive.Close(), zipped.Close()))
	if report, err := f.UploadTree(t.Context(), "x", &packed); err != nil || report.Saved != 1 || len(report.Failed) != 1 || report.Failed[0].Path != "../out" {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestFiftyWritesAtOnceWithOneAborted(t *testing.T) {
	f := newFilesSession(t)
	f.sh(t, "mkdir aborted; printf old > aborted/f")
	r, w := io.Pipe()
	var writers sync.WaitGroup
	writers.Go(func() {
		if _, err := f.Upload(t.Context(), "aborted/f", r, client.WriteOptions{}); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("the aborted write: %v", err)
		}
	})
	want := ""
	for i := range 49 {
		content, name := make([]byte, 10_000*i), fmt.Sprintf("many/%02d", i)
		_, _ = rand.Read(content)
		want += fmt.Sprintf("%x  %s\n", sha256.Sum256(content), name)
		writers.Go(func() {
			if _, err := f.WriteFile(t.Context(), name, content, client.WriteOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	_, err := w.Write(make([]byte, 1<<20))
	testenv.Must(t, err)
	testenv.Eventually(t, "the upload is under way", func() bool { return f.sh(t, "find aborted -type f -size +100k") != "" })
	_ = w.CloseWithError(io.ErrNoProgress)
	writers.Wait()
	testenv.Eventually(t, "the temporary file is gone", func() bool { return f.sh(t, "ls -A aborted") == "f\n" })
	if got := f.sh(t, "sha256sum many/*; cat aborted/f"); got != want+"old" {
		t.Errorf("got %s", got)
	}
}

func TestDownloadOfAFileThatShrinksDoesNotLookWhole(t *testing.T) {
	f := newFilesSession(t)
	for _, line := range []string{"GET ?path=big", "GET /tar?keep_going=true"} {
		f.sh(t, "truncate -s 10G big")
		response := f.open(t, f.line(line), nil)
		f.sh(t, ": > big")
		n, err := io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
		if response.StatusCode != 200 || err == nil {
			t.Errorf("%s: HTTP %d, and %d bytes ended with %v", line, response.StatusCode, n, err)
		}
	}
}

// describeTree has a line for each path, with its mode, and its target or its time and content.
func describeTree(t *testing.T, dir string) (lines string) {
	t.Helper()
	testenv.Must(t, filepath.Walk(dir, func(full string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		detail, notLink := os.Readlink(full)
		if notLink != nil {
			content, _ := os.ReadFile(full)
			detail = fmt.Sprintf("%d %x", info.ModTime().UnixNano(), sha256.Sum256(content))
		}
		lines += fmt.Sprintf("%q %v %q\n", strings.TrimPrefix(full, dir), info.Mode(), detail)
		return nil
	}))
	return lines
}

func TestCpKeepsACheckoutInBetweenAndOut(t *testing.T) {
	first, second, dir := newFilesSession(t), newFilesSession(t), t.TempDir()
	repo := dir + "/repo"
	for name, mode := range map[string]fs.FileMode{
		".git/HEAD": 0o644, ".git/objects/ab/cd": 0o444, "bin/run": 0o755, "-n": 0o600, "a:b c\n*?\\": 0o666, "caf\u00e9/\xff\xfe": 0o640, strings.Repeat("long", 60): 0o644,
	} {
		full := filepath.Join(repo, name)
		testenv.Must(t, errors.Join(os.MkdirAll(filepath.Dir(full), 0o755), os.WriteFile(full, []byte("#!/bin/sh\necho ran\n#\x00"+name), 0), os.Chmod(full, mode)))
	}
	testenv.Must(t, errors.Join(os.Mkdir(repo+"/empty", 0o700), os.Symlink("../.git", repo+"/bin/git"), os.Symlink("no/\xff", repo+"/dangling")))
	want := describeTree(t, repo)
	cp := func(code int, args ...string) outcome {
		t.Helper()
		got := first.sandq(t, append([]string{"cp"}, args...)...)
		if got.code != code {
			t.Fatalf("cp %q: %+v", args, got)
		}
		return got
	}
	for _, step := range [][]string{{repo, first.id + ":"}, {first.id + ":repo", second.id + ":/opt/renamed"}, {second.id + ":/opt/renamed/.", dir + "/back/"}} {
		if got := cp(0, step...); strings.Count(got.stdout, "saved ") != strings.Count(want, "\n") {
			t.Errorf("cp %q printed %s", step, got.stdout)
		}
	}
	if got := describeTree(t, dir+"/back"); got != want {
		t.Errorf("want:\n%s\ngot:\n%s", want, got)
	}

	cp(0, repo+"/bin/run", second.id+":new/name")
	second.sh(t, "new/name; mkdir mixed; cd mixed; echo 1 > A; echo 2 > a; echo 3 > skip.pyc; ln -s /etc/passwd out; mkfifo pipe")
	if got := cp(0, second.id+":mixed/A", "-").stdout; got != "1\n" {
		t.Errorf("got %q", got)
	}
	got := cp(125, "--exclude=*.pyc", second.id+":mixed", dir)
	if got.stdout != fmt.Sprintf("saved %s/mixed\nsaved %[1]s/mixed/A\n", dir) || strings.Count(got.stderr, "failed "+dir+"/mixed/") != 3 {
		t.Errorf("got %+v", got)
	}
	first.sh(t, "rm repo/bin/run; mkdir repo/bin/run")
	if got := cp(125, "-q", "--json", repo, first.id+":").stdout; !strings.Contains(got, `:repo/bin/run","error":{"code":"is_a_directory"`) || strings.Count(got, "\n") != 1 {
		t.Errorf("got %s", got)
	}
	if got := cp(125, first.id+":/work", first.id+":repo").stderr; !strings.Contains(got, "into itself") {
		t.Errorf("got %s", got)
	}
}
