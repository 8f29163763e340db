//go:build linux

package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/codec"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen binds a short name, because a socket's whole path may have only 107 bytes.
func listen(t *testing.T) *Listener {
	t.Helper()
	t.Chdir(t.TempDir())
	listener, err := Listen(SocketName)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func connect(t *testing.T) (worker, guest *Conn) {
	t.Helper()
	listener := listen(t)
	worker, err := Dial(SocketName)
	must(t, err)
	guest, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = worker.Close(), guest.Close() })
	return worker, guest
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	must(t, r.SetDeadline(time.Now().Add(time.Minute)))
	return r, w
}

// expectEnd closes w, and checks that r gets text and that no other copy of w is open.
func expectEnd(t *testing.T, r, w *os.File, text string) {
	t.Helper()
	must(t, w.Close())
	if got, err := io.ReadAll(r); err != nil || string(got) != text {
		t.Fatalf("the pipe gave %q and %v", got, err)
	}
}

func frame(message any) []byte {
	body := codec.MustMarshal(message)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestLargeRequestArrivesWithItsDescriptorsAndContent(t *testing.T) {
	worker, guest := connect(t)
	r, w := pipe(t)
	run := &Run{ID: "a", Argv: []string{strings.Repeat("x", 4<<20)}, Timeout: time.Second}
	sent := make(chan error, 1)
	go func() {
		err := worker.Send(Request{Run: run}, int(w.Fd()))
		_, contentErr := io.WriteString(worker, "content")
		sent <- errors.Join(err, contentErr, worker.Send(Request{Kill: &Kill{ID: "a"}}))
	}()
	req, fds, err := guest.Next()
	must(t, err)
	if !reflect.DeepEqual(req.Run, run) || len(fds) != 1 {
		t.Fatalf("got another request, or %d descriptors", len(fds))
	}
	_, err = io.CopyN(fdWriter(fds[0]), guest, int64(len("content")))
	must(t, err)
	CloseAll(fds...)
	req, fds, err = guest.Next()
	if err != nil || req.Kill == nil || len(fds) != 0 {
		t.Fatalf("then got %+v, %v and %v", req, fds, err)
	}
	must(t, <-sent)
	expectEnd(t, r, w, "content")

	must(t, guest.Answer(Reply{Exit: &Exit{Signal: 9, TimedOut: true}}))
	if reply, err := worker.Receive(); err != nil || *reply.Exit != (Exit{Signal: 9, TimedOut: true}) {
		t.Fatalf("got %+v and %v", reply, err)
	}
}

type fdWriter int

func (fd fdWriter) Write(p []byte) (int, error) { return unix.Write(int(fd), p) }

func TestWorkerTakesNoDescriptorFromAGuest(t *testing.T) {
	worker, guest := connect(t)
	r, w := pipe(t)
	must(t, guest.writeFrame(Reply{V: Version}, []int{int(w.Fd())}))
	_, err := worker.Receive()
	must(t, err)
	expectEnd(t, r, w, "")
}

func TestMissingDescriptorsFailTheRequestAndTheRestAreClosed(t *testing.T) {
	for _, claimed := range []int{2, -1} {
		worker, guest := connect(t)
		r, w := pipe(t)
		must(t, worker.writeFrame(Request{V: Version, Descriptors: claimed}, []int{int(w.Fd())}))
		if _, _, err := guest.Next(); err == nil {
			t.Fatalf("a claim of %d descriptors passed", claimed)
		}
		must(t, guest.Close())
		expectEnd(t, r, w, "")
	}
}

func TestBadReplyIsAnError(t *testing.T) {
	for mention, data := range map[string][]byte{
		"above the limit": frame(Reply{V: Version, Fault: strings.Repeat("x", maxReplyBytes)}),
		"format version":  frame(Reply{V: Version + 1}),
		"unexpected EOF":  frame(Reply{V: Version})[:5],
		"malformed":       []byte("\x00\x00\x00\x05\xdb\xff\xff\xff\xff"),
	} {
		worker, guest := connect(t)
		_, err := guest.Write(data)
		must(t, errors.Join(err, guest.Close()))
		if _, err := worker.Receive(); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("want %q, got %v", mention, err)
		}
	}
}

func TestDeadlineEndsAWaitForASilentGuest(t *testing.T) {
	worker, _ := connect(t)
	must(t, worker.SetDeadline(time.Now().Add(time.Millisecond)))
	if _, err := worker.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestDialTakesALongPathButNoLink(t *testing.T) {
	listen(t)
	must(t, os.Symlink(SocketName, "link"))
	if _, err := Dial("link"); !errors.Is(err, unix.ECONNREFUSED) {
		t.Fatalf("a link gave %v", err)
	}
	long := filepath.Join(strings.Repeat("d", 200), SocketName)
	must(t, errors.Join(os.Mkdir(filepath.Dir(long), 0o700), os.Rename(SocketName, long)))
	conn, err := Dial(long)
	must(t, err)
	must(t, conn.Close())
}

// Any bytes give either side an error, or a message that it could have been sent.
func FuzzFrames(f *testing.F) {
	for _, message := range []any{
		Request{V: Version, Prepare: &Prepare{Cell: 1, Disk: 1, Drop: []int{2}}},
		Request{V: Version, Stage: &Stage{User: "u", Files: []File{{Path: "/a", Size: 1}}, Program: &File{}}},
		Request{V: Version, Run: &Run{ID: "a", Argv: []string{"true"}, Env: []string{"A=b"}, Timeout: time.Second}},
		Request{V: Version, Descriptors: 1, Kill: &Kill{ID: "a"}},
		Reply{V: Version, Exit: &Exit{Code: 1, Wall: time.Second}},
		Reply{V: Version, Fault: "x", Refusal: &Refusal{Subject: SubjectCwd}},
	} {
		f.Add(frame(message))
	}
	reading := func(data []byte) *Conn { return &Conn{socket: &socket{}, in: bufio.NewReader(bytes.NewReader(data))} }
	f.Fuzz(func(t *testing.T, data []byte) {
		if req, fds, err := reading(data).Next(); err == nil {
			again, _, err := reading(frame(req)).Next()
			if err != nil || req.V != Version || len(fds) != 0 || !bytes.Equal(frame(again), frame(req)) {
				t.Fatalf("request %+v came back as %+v, with %v", req, again, err)
			}
		}
		if reply, err := reading(data).Receive(); err == nil {
			var again Reply
			err := codec.Unmarshal(codec.MustMarshal(reply), &again)
			if err != nil || reply.V != Version || !bytes.Equal(frame(again), frame(reply)) {
				t.Fatalf("reply %+v came back as %+v, with %v", reply, again, err)
			}
		}
	})
}
