//go:build linux

package bus_test

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

// crowdSize is more than enough to ask for the 64 MiB at which NATS drops a connection.
const crowdSize = 400

// pausable is a connection whose way from the server can be held up, as by a busy network.
type pausable struct {
	*bus.Conn
	pause sync.RWMutex
	// drops counts the connections that it has lost.
	drops atomic.Int64
}

func (p *pausable) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("lost the connection")) {
		p.drops.Add(1)
	}
	return len(line), nil
}

func (f *fixture) pausable(t *testing.T) *pausable {
	p := new(pausable)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var links sync.WaitGroup
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", f.Server.Addr())
		if err != nil {
			return
		}
		links.Go(func() {
			defer far.Close()
			_, _ = io.Copy(far, near)
		})
		for piece := make([]byte, 1<<16); err == nil; {
			var n int
			n, err = far.Read(piece)
			p.pause.RLock()
			_, _ = near.Write(piece[:n])
			p.pause.RUnlock()
		}
	}
	links.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			links.Go(func() { relay(near) })
		}
	})
	p.Conn, err = bus.Open("nats://"+f.Server.Token+"@"+listener.Addr().String(), "pausable", slog.New(slog.NewTextHandler(p, nil)))
	must(t, err)
	t.Cleanup(func() {
		p.Close()
		_ = listener.Close()
		links.Wait()
	})
	return p
}

// rush runs a crowd of readers, whose data piles up in the server at first.
func (p *pausable) rush(t *testing.T, read func(i int) error) {
	var all sync.WaitGroup
	var failed atomic.Int64
	p.pause.Lock()
	for i := range crowdSize {
		all.Go(func() {
			if err := read(i); err != nil && failed.Add(1) == 1 {
				t.Errorf("the first failure: %v", err)
			}
		})
	}
	time.Sleep(1500 * time.Millisecond) // past the patience of a direct get
	p.pause.Unlock()
	if all.Wait(); failed.Load()+p.drops.Load() > 0 {
		t.Errorf("%d readers failed, and %d connections were lost", failed.Load(), p.drops.Load())
	}
}

func TestCrowdOfDownloadsKeepsItsConnection(t *testing.T) {
	f, data := newFixture(t, usualStreams), noise(512<<10)
	_, err := f.objects.Write(t.Context(), "object", bytes.NewReader(data), -1)
	must(t, err)
	p := f.pausable(t)
	p.rush(t, func(int) error {
		_, err := io.CopyN(io.Discard, blobs.NewJetStream(p.JetStream).Read(t.Context(), "object", int64(len(data))), int64(len(data)))
		return err
	})
}

func TestCrowdOfStreamsKeepsItsConnections(t *testing.T) {
	f, data := newFixture(t, usualStreams), noise(512<<10)
	listener, err := f.Bus.Listen("w1")
	must(t, err)
	defer listener.Close()
	p := f.pausable(t)
	callers, callees := make([]net.Conn, crowdSize), make([]net.Conn, crowdSize)
	for i := range callers {
		var accepting sync.WaitGroup
		accepting.Go(func() { callees[i], _ = listener.Accept() })
		callers[i], err = p.Dial(t.Context(), "w1")
		must(t, err)
		accepting.Wait()
		defer callers[i].Close()
		defer callees[i].Close()
	}
	p.rush(t, func(i int) error {
		var writing sync.WaitGroup
		defer writing.Wait()
		defer callees[i].Close()
		writing.Go(func() { _, _ = callees[i].Write(data) })
		_, err := io.CopyN(io.Discard, callers[i], int64(len(data)))
		return err
	})
}

func TestCrowdOfWatchersOfOneJobKeepsItsConnection(t *testing.T) {
	f := newFixture(t, usualStreams)
	p := f.pausable(t)
	watches := make([]*results.Watch, crowdSize)
	for i := range watches {
		watches[i] = results.NewStore(p.Conn, testenv.Logger(t)).Watch("team", "job", false)
		defer watches[i].Close()
	}
	must(t, p.Watches.Flush(t.Context()))
	p.rush(t, func(i int) error {
		if i == 0 {
			info := api.JobInfo{ResultSubject: api.ResultSubject("team", "", "job")}
			must(t, f.results.PublishOutcome(t.Context(), results.Outcome{Info: info, Stdout: noise(256 << 10), Stderr: noise(256 << 10)}))
		}
		testenv.Eventually(t, "the result comes", func() bool { return len(watches[i].Result) > 0 || p.drops.Load() > 0 })
		return nil
	})
}
