//go:build linux

package fleet

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

// Link is the way from one client to one server, through toxiproxy.
type Link struct {
	// Addr is where the client connects.
	Addr string

	fleet             *Fleet
	name, upstream    string
	requests, replies valve

	mu    sync.Mutex
	proxy *toxiproxy.Proxy
}

func (f *Fleet) newLink(name, upstream string) *Link {
	l := &Link{fleet: f, name: name, Addr: loopback(f.reservePort()), upstream: upstream}
	l.Heal()
	f.onClose(func() {
		l.requests.set(passing)
		l.replies.set(passing)
		l.Cut()
	})
	return l
}

func (l *Link) String() string { return l.name }

// Cut closes all connections, and refuses new ones.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.proxy != nil {
		l.proxy.Stop()
		l.proxy = nil
	}
}

// Stall is a silent partition. As in TCP, what was sent arrives after Heal, even
// if its sender has long given up.
func (l *Link) Stall() {
	l.requests.set(stalling)
	l.replies.set(stalling)
}

// DropReplies lets requests take effect, and discards all that the server sends.
// Heal closes the connections that lost something.
func (l *Link) DropReplies() { l.replies.set(dropping) }

// DropRepliesFrom is DropReplies from the first request on that has all of these words.
// gaveUp reports whether the client has closed the connection that carried that request.
func (l *Link) DropRepliesFrom(words ...string) (gaveUp func() bool) {
	var carrier atomic.Pointer[connection]
	l.requests.onData.Store(new(func(conn *connection, data []byte) {
		if hasAll(data, words) {
			l.requests.onData.Store(nil)
			carrier.Store(conn)
			l.DropReplies()
		}
	}))
	return func() bool {
		conn := carrier.Load()
		return conn != nil && conn.closed.Load()
	}
}

// DelayTakes keeps back every request with which a worker takes a job, until deliver
// is called. Its other connections to Redis pass. caught counts those requests.
func (l *Link) DelayTakes() (caught *atomic.Int64, deliver func()) {
	caught = new(atomic.Int64)
	due := make(chan struct{})
	l.requests.onData.Store(new(func(_ *connection, data []byte) {
		// Of a worker's scripts about a job, only a take has four arguments, and only one with the claim has five.
		if hasAll(data, []string{"*7\r\n$7\r\nevalsha", "default:"}) || hasAll(data, []string{"*8\r\n$7\r\nevalsha", "default:"}) {
			caught.Add(1)
			<-due
		}
	}))
	deliver = sync.OnceFunc(func() { close(due) })
	l.fleet.onClose(deliver)
	return caught, deliver
}

func hasAll(data []byte, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !bytes.Contains(data, []byte(word)) })
}

// Heal ends every fault.
func (l *Link) Heal() {
	l.requests.set(passing)
	l.replies.set(passing)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.proxy != nil {
		return
	}
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), l.name, l.Addr, l.upstream)
	// The toxics stay for good: adding or removing one blocks while a peer is frozen.
	for stream, v := range map[string]*valve{"upstream": &l.requests, "downstream": &l.replies} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": "valve", "stream": %q}`, stream)))
		l.fleet.must(err)
		added.Toxic = v
	}
	l.fleet.must(proxy.Start())
	l.proxy = proxy
}

type flow int

const (
	passing flow = iota
	stalling
	dropping
)

// valve is a toxic for one direction of all connections of a link.
type valve struct {
	mu      sync.Mutex
	flow    flow
	changed chan struct{}
	// onData sees what is about to pass.
	onData atomic.Pointer[func(*connection, []byte)]
}

// connection is one direction of one connection through a valve.
type connection struct{ closed atomic.Bool }

func init() { toxics.Register("valve", new(valve)) }

func (v *valve) set(to flow) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed != nil {
		close(v.changed)
	}
	v.flow, v.changed = to, make(chan struct{})
}

func (v *valve) get() (flow, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.flow, v.changed
}

// Pipe is part of toxics.Toxic.
func (v *valve) Pipe(stub *toxics.ToxicStub) {
	conn := new(connection)
	defer conn.closed.Store(true)
	for chunk := range stub.Input {
		if see := v.onData.Load(); see != nil {
			(*see)(conn, chunk.Data)
		}
		now, changed := v.get()
		spoiled := now == dropping
		for ; now != passing; now, changed = v.get() {
			<-changed
		}
		if spoiled {
			break
		}
		stub.Output <- chunk
	}
	stub.Close()
	for range stub.Input { //nolint:revive // lets the proxy's reader reach the end
	}
}

// reservePort returns a loopback port that stays the fleet's while its server is
// down. A socket that is bound but does not listen keeps it from being handed out.
func (f *Fleet) reservePort() int {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	f.must(err)
	f.onClose(func() { _ = unix.Close(fd) })
	f.must(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	f.must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	bound, err := unix.Getsockname(fd)
	f.must(err)
	return bound.(*unix.SockaddrInet4).Port
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
