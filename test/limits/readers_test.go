//go:build linux

package limits

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

var readers = flag.Int("readers", 300, "how many callers at once take each way to read, except a job's result, which has 2,000")

const (
	// lines is how many the step "count" needs for just under 1 MiB.
	lines = 165_000
	// readersMemory bounds the dispatcher's resident memory. The replies of 2,000 readers are 2,400 MB.
	readersMemory = 768 << 20
)

// crowd is a fleet with no link before or behind its dispatcher, as one would only slow it.
type crowd struct {
	*fleet.Fleet
	dispatcher *fleet.Dispatcher
	// neighbour is the token of a tenant who is not among the readers.
	neighbour string
}

func TestManyReaders(t *testing.T) {
	f := crowd{Fleet: fleet.Start(t, fleet.Config{Workers: 1})}
	f.dispatcher = f.Dispatchers[0]
	f.dispatcher.Flags = append(f.dispatcher.Flags, "--nats-url="+f.NATSURL())
	ctx, content := t.Context(), []byte(fleet.Count(lines))
	token, err := f.Client.CreateToken(ctx, api.TokenRequest{Tenant: "neighbour"})
	testenv.Must(t, err)
	f.neighbour = token.Secret
	neighbour := f.Client.WithToken(f.neighbour)

	count := fmt.Sprint("count ", lines)
	job := f.Wait(f.Submit(f.Job(count))).ID
	judged := f.Job(count)
	judged.Cases = make([]api.Case, 1)
	f.Wait(f.Submit(judged))
	blob, err := f.Client.UploadBlob(ctx, bytes.NewReader(content), int64(len(content)))
	testenv.Must(t, err)
	batch := f.batchOf(t, count)
	file := fileIn(t, f.Client, content)
	theirContent := bytes.Repeat(content, 4)
	theirFile := fileIn(t, neighbour, theirContent)
	theirJob, err := neighbour.Run(ctx, f.Job(count))
	testenv.Must(t, err)

	for _, way := range []struct {
		name, path string
		readers    int
	}{
		{"results", "/v1/jobs/" + job, max(*readers, 2000)},
		{"events", "/v1/jobs/" + job + "/events", *readers},
		{"reports", "/v1/jobs/" + judged.ID, *readers},
		{"reports as events", "/v1/jobs/" + judged.ID + "/events", *readers},
		{"batch results", "/v1/batches/" + batch + "/results", *readers},
		{"blobs", "/v1/blobs/" + blob.Digest, *readers},
		{"files", file, *readers},
	} {
		t.Run(way.name, func(t *testing.T) {
			defer f.watch(t, theirFile, theirContent)()
			want, err := f.read(t.Context(), f.Token, way.path)
			if err != nil || want.size < len(content) {
				t.Fatalf("one reader got %d bytes: %v", want.size, err)
			}
			f.readAll(t, way.readers, way.path, want.mustEqual, func() {})
		})
	}

	t.Run("waits for one job", func(t *testing.T) {
		defer f.watch(t, theirFile, theirContent)()
		id := f.Hold(f.Job("hold", "count 40000")) // its result message has all of that
		var sizes sync.Map
		f.readAll(t, max(*readers, 1000), "/v1/jobs/"+id+"?wait=5m", func(got digest) error {
			sizes.Store(got.size, nil)
			return nil
		}, func() { f.Release(id) })
		for size := range sizes.Range {
			if size.(int) < len(fleet.Count(40000)) {
				t.Errorf("a reply has only %d bytes", size)
			}
		}
	})

	t.Run("callers who stop reading", func(t *testing.T) {
		defer f.watch(t, theirFile, theirContent)()
		paths := []string{"/v1/jobs/" + job, "/v1/jobs/" + job + "/events", "/v1/blobs/" + blob.Digest, file}
		for i := range max(*readers, 2000) {
			f.stall(t, paths[i%len(paths)])
		}
		f.mustServe(t, f.neighbour, "/v1/jobs/"+theirJob.ID)
		// The stalled session's own file calls wait their turn, as they are limited to 64 at once.
		f.mustServe(t, f.Token, fileIn(t, f.Client, content))
	})

	t.Run("callers who stop reading make way for their own tenant", func(t *testing.T) {
		defer f.watch(t, theirFile, theirContent)()
		var stalled []net.Conn
		for range 32 { // that is the tenant's whole share
			conn := f.stall(t, "/v1/jobs/"+job)
			_, err := conn.Read(make([]byte, 1))
			testenv.Must(t, err)
			stalled = append(stalled, conn)
		}
		f.mustServe(t, f.Token, "/v1/jobs/"+job)
		if !slices.ContainsFunc(stalled, func(conn net.Conn) bool {
			n, _ := io.CopyN(io.Discard, conn, int64(len(content)))
			return n < int64(len(content))
		}) {
			t.Error("none was cut off, so nobody had to wait")
		}
	})
}

// mustServe reads about 1 MiB. It gives up before the two minutes after which any stalled caller is cut off.
func (f crowd) mustServe(t *testing.T, token, path string) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
	defer cancel()
	if got, err := f.read(ctx, token, path); err != nil || got.size < 1e6 {
		t.Errorf("%s: got %d bytes: %v", path, got.size, err)
	}
}

func (f crowd) batchOf(t *testing.T, step string) string {
	ctx := t.Context()
	batch, err := f.Client.CreateBatch(ctx, api.BatchRequest{})
	testenv.Must(t, err)
	row := api.BatchRow{Line: 1, Job: f.Job(step)}
	row.Job.ID = ""
	testenv.Must(t, f.Client.AppendBatch(ctx, batch.ID, func(yield func(api.BatchRow, error) bool) { yield(row, nil) }))
	_, err = f.Client.CloseBatch(ctx, batch.ID)
	testenv.Must(t, err)
	_, err = f.Client.WaitBatch(ctx, batch.ID)
	testenv.Must(t, err)
	return batch.ID
}

// fileIn puts a file into a new session, and returns the path that reads it.
func fileIn(t *testing.T, c *client.Client, content []byte) string {
	session, err := c.AcquireSession(t.Context(), api.SessionRequest{})
	testenv.Must(t, err)
	_, err = c.Files(session.ID).WriteFile(t.Context(), "data", content, client.WriteOptions{})
	testenv.Must(t, err)
	t.Cleanup(func() {
		_, err := c.DeleteSession(context.Background(), session.ID)
		testenv.Must(t, err)
	})
	return "/v1/sessions/" + session.ID + "/files?path=data"
}

// watch starts the dispatcher afresh, and a slow download for the neighbour. check
// reads the rest of that, and looks at what the readers have cost.
func (f crowd) watch(t *testing.T, path string, content []byte) (check func()) {
	f.dispatcher.Restart()
	before := len(f.NATS.Log())
	reply, err := f.open(t.Context(), narrow, f.neighbour, path) //nolint:bodyclose // check closes it
	testenv.Must(t, err)
	var got bytes.Buffer
	var trickling sync.WaitGroup
	slowly, hurry := context.WithCancel(t.Context())
	trickling.Go(func() {
		for retry.Sleep(slowly, time.Second) {
			_, _ = io.CopyN(&got, reply.Body, 32<<10) // an error comes again below
		}
	})
	return func() {
		defer reply.Body.Close()
		hurry()
		trickling.Wait()
		if _, err := got.ReadFrom(reply.Body); err != nil || !bytes.Equal(got.Bytes(), content) {
			t.Errorf("the neighbour's download has %d of its %d bytes: %v", got.Len(), len(content), err)
		}
		if line := regexp.MustCompile(`.*Slow Consumer.*`).FindString(f.NATS.Log()[before:]); line != "" {
			t.Errorf("NATS says: %s", line)
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", f.dispatcher.PID()))
		testenv.Must(t, err)
		kB, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
		t.Logf("the dispatcher's memory peaked at %d MiB", kB>>10)
		if kB<<10 > readersMemory {
			t.Errorf("that is above %d MiB", readersMemory>>20)
		}
	}
}

// narrow makes connections with the small buffers of a real network. On loopback, the kernel would take a whole reply.
var narrow = &net.Dialer{Control: func(_, _ string, conn syscall.RawConn) (err error) {
	return conn.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1400)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 16<<10)
	})
}}

func (f crowd) open(ctx context.Context, dialer *net.Dialer, token, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+f.dispatcher.Addr+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	return (&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(request)
}

// digest stands for a reply's body.
type digest struct {
	size int
	sum  uint32
}

func (d *digest) Write(p []byte) (int, error) {
	d.size, d.sum = d.size+len(p), crc32.Update(d.sum, crc32.IEEETable, p)
	return len(p), nil
}

func (d digest) mustEqual(got digest) error {
	if got != d {
		return fmt.Errorf("got %d bytes, want %d others", got.size, d.size)
	}
	return nil
}

// read makes one try, where a client would make more.
func (f crowd) read(ctx context.Context, token, path string) (got digest, _ error) {
	reply, err := f.open(ctx, new(net.Dialer), token, path)
	if err != nil {
		return got, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(reply.Body)
		return got, fmt.Errorf("%s: %.200s", reply.Status, body)
	}
	_, err = io.Copy(&got, reply.Body)
	return got, err
}

// readAll calls meanwhile once the dispatcher has a connection from every reader that has no reply yet.
func (f crowd) readAll(t *testing.T, count int, path string, check func(digest) error, meanwhile func()) {
	var all sync.WaitGroup
	var ended, failed atomic.Int64
	for range count {
		all.Go(func() {
			defer ended.Add(1)
			got, err := f.read(t.Context(), f.Token, path)
			if err == nil {
				err = check(got)
			}
			if err != nil && failed.Add(1) == 1 {
				t.Errorf("the first failure: %v", err)
			}
		})
	}
	f.Eventually("all readers are connected", func() bool {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", f.dispatcher.PID()))
		return len(open)+int(ended.Load()) >= count
	})
	meanwhile()
	all.Wait()
	if failed.Load() > 0 {
		t.Errorf("%d of %d readers failed", failed.Load(), count)
	}
}

// stall asks for a path, and never reads the reply.
func (f crowd) stall(t *testing.T, path string) net.Conn {
	conn, err := narrow.DialContext(t.Context(), "tcp", f.dispatcher.Addr)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, strings.Join([]string{"GET " + path + " HTTP/1.1", "Host: x", "Authorization: Bearer " + f.Token, "", ""}, "\r\n"))
	testenv.Must(t, err)
	return conn
}
