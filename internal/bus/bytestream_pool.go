package bus

import (
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"
)

const (
	// maxStreamsPerConn keeps the windows on one connection to half of NATS's max_pending.
	maxStreamsPerConn = (32 << 20) / wideWindow
	// maxWideWindows is how many of a daemon's streams may have one at a time. The others
	// go on with narrow ones, so slow readers cost little memory and stop nobody.
	maxWideWindows = 64
)

// streamConn is a connection that has only byte streams.
type streamConn struct {
	*connection
	streams int
}

// streamConnPool opens as many as the streams need.
type streamConnPool struct {
	connect    func() (*connection, error)
	connecting singleflight.Group

	mu          sync.Mutex
	conns       []*streamConn
	wideWindows int
	closed      bool
}

// acquire returns a connection for one more stream, which must release it.
func (p *streamConnPool) acquire() (*streamConn, error) {
	for {
		p.mu.Lock()
		conns := slices.Clone(p.conns)
		p.mu.Unlock()
		for _, conn := range conns {
			if conn.IsConnected() && p.tryAddStream(conn) {
				return conn, nil
			}
		}
		if _, err, _ := p.connecting.Do("", func() (any, error) { return nil, p.addConn() }); err != nil {
			return nil, err
		}
	}
}

func (p *streamConnPool) tryAddStream(conn *streamConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if conn.streams == maxStreamsPerConn || !slices.Contains(p.conns, conn) {
		return false
	}
	conn.streams++
	return true
}

func (p *streamConnPool) addConn() error {
	conn, err := p.connect()
	if err != nil {
		return err
	}
	p.mu.Lock()
	closed := p.closed
	if !closed {
		p.conns = append(p.conns, &streamConn{connection: conn})
	}
	p.mu.Unlock()
	if closed {
		conn.close()
		return nats.ErrConnectionClosed
	}
	return nil
}

// release closes a connection that has no stream left, unless the next stream would need it.
func (p *streamConnPool) release(conn *streamConn) {
	isOtherWithRoom := func(other *streamConn) bool { return other != conn && other.streams < maxStreamsPerConn }
	p.mu.Lock()
	conn.streams--
	spare := conn.streams == 0 && slices.ContainsFunc(p.conns, isOtherWithRoom)
	if spare {
		p.conns = slices.DeleteFunc(p.conns, func(other *streamConn) bool { return other == conn })
	}
	p.mu.Unlock()
	if spare {
		conn.close()
	}
}

func (p *streamConnPool) tryTakeWideWindow() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wideWindows == maxWideWindows {
		return false
	}
	p.wideWindows++
	return true
}

func (p *streamConnPool) returnWideWindow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wideWindows--
}

func (p *streamConnPool) close() {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.closed = true
	p.mu.Unlock()
	for _, conn := range conns {
		conn.close()
	}
}
