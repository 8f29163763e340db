//go:build linux

package bus_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/testenv"
)

// pair returns both ends of a stream, and the connection of the listening end.
func (f *fixture) pair(t *testing.T) (caller, callee net.Conn, worker *bus.Conn) {
	t.Helper()
	worker, err := bus.Open(f.Server.URL(), "worker", testenv.Logger(t))
	must(t, err)
	t.Cleanup(worker.Close)
	listener, err := worker.Listen("w1")
	must(t, err)
	accepted := make(chan net.Conn, 1)
	go func() {
		c, _ := listener.Accept()
		accepted <- c
	}()
	caller, err = f.Bus.Dial(t.Context(), "w1")
	must(t, errors.Join(err, listener.Close()))
	callee = <-accepted
	must(t, worker.Ping(t.Context()))
	t.Cleanup(func() { must(t, errors.Join(caller.Close(), callee.Close())) })
	return caller, callee, worker
}

func TestAStreamIsANetConn(t *testing.T) {
	f := newFixture(t, usualStreams)
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		caller, callee, _ := f.pair(t)
		return caller, callee, func() { _, _ = caller.Close(), callee.Close() }, nil
	})
}

func TestAHalfClosedStreamStillCarriesTheReply(t *testing.T) {
	caller, callee, _ := newFixture(t, usualStreams).pair(t)
	sent := noise(3<<20 + 1)
	go func() {
		request, _ := io.ReadAll(callee)
		_, _ = callee.Write(request)
		_ = callee.Close()
	}()
	_, err := caller.Write(sent)
	must(t, errors.Join(err, caller.(interface{ CloseWrite() error }).CloseWrite()))
	if got, err := io.ReadAll(caller); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes back (%v), want the %d that were sent", len(got), err, len(sent))
	}
}

func TestAWriterWaitsForItsReader(t *testing.T) {
	caller, _, _ := newFixture(t, usualStreams).pair(t)
	must(t, caller.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
	if n, err := caller.Write(make([]byte, 8<<20)); n > 512<<10 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("wrote %d bytes that nobody reads (%v), want one window at most", n, err)
	}
}

func TestAStreamBreaksAfterTheBytesThatArrived(t *testing.T) {
	f := newFixture(t, usualStreams)
	for name, fault := range map[string]func(callee net.Conn, worker *bus.Conn){
		"its last message is lost": func(callee net.Conn, _ *bus.Conn) { bus.LoseData(callee, 3) },
		"a message before the EOF is lost": func(callee net.Conn, _ *bus.Conn) {
			bus.LoseData(callee, 3)
			_, _ = callee.Write([]byte("later"))
			_ = callee.Close()
		},
		"the peer dies": func(_ net.Conn, worker *bus.Conn) { worker.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			caller, callee, worker := f.pair(t)
			_, err := callee.Write([]byte("early"))
			must(t, err)
			fault(callee, worker)
			if got, err := io.ReadAll(caller); string(got) != "early" || !errors.Is(err, bus.ErrBroken) {
				t.Errorf("read %q, %v", got, err)
			}
			if _, err := io.ReadAll(callee); err == nil {
				t.Error("the other end saw a clean EOF")
			}
		})
	}
}

func TestDialingAnAbsentWorkerFails(t *testing.T) {
	f := newFixture(t, usualStreams)
	for _, id := range []string{"absent", "*", "a b"} {
		if _, err := f.Bus.Dial(t.Context(), id); !errors.Is(err, bus.ErrNoListener) {
			t.Errorf("dialing %q: %v", id, err)
		}
	}
}
