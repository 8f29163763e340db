package bus

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
)

// backlog bounds the calls that wait for Accept, above what one tenant may have open. Later ones time out.
const backlog = 1 << 15

// ErrNoListener means that no worker with that id is connected to NATS.
var ErrNoListener = errors.New("the worker does not listen")

func listenSubject(workerID string) string { return "sandq-call." + workerID }

func streamEnds(id string) (caller, listener address) {
	return address("sandq-stream." + id + ".caller"), address("sandq-stream." + id + ".listener")
}

// Dial opens a byte stream to a worker. The connection also has CloseWrite.
func (c *Conn) Dial(ctx context.Context, workerID string) (net.Conn, error) {
	if !api.ValidID(workerID) {
		return nil, ErrNoListener
	}
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	id := api.NewID()
	caller, listener := streamEnds(id)
	s, err := newByteStream(c.streamConns, caller, listener)
	if err != nil {
		return nil, err
	}
	// On the stream's own connection, the call cannot overtake the subscription.
	if _, err = s.conn.RequestWithContext(ctx, listenSubject(workerID), []byte(id)); err != nil {
		_ = s.Close()
		if errors.Is(err, nats.ErrNoResponders) {
			return nil, ErrNoListener
		}
		return nil, classify(err)
	}
	s.change(func() { s.open = true })
	return s, nil
}

// Listen takes the byte streams that are dialed to a worker. It outlasts an
// outage of NATS, which the streams do not.
func (c *Conn) Listen(workerID string) (net.Listener, error) {
	l := &listener{pool: c.streamConns, connClosed: c.main.closed, calls: make(chan *nats.Msg, backlog), closed: make(chan struct{})}
	var err error
	// In a queue group, only one of two processes with this id gets a call.
	if l.subscription, err = c.main.ChanQueueSubscribe(listenSubject(workerID), "worker", l.calls); err != nil {
		return nil, classify(err)
	}
	_ = c.Ping(context.Background()) // while NATS is away, the subscription waits for the reconnect
	return l, nil
}

type listener struct {
	pool         *streamConnPool
	connClosed   <-chan struct{}
	subscription *nats.Subscription
	calls        chan *nats.Msg
	closed       chan struct{}
	closing      sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		select {
		case <-l.closed:
			return nil, net.ErrClosed
		case <-l.connClosed:
			return nil, net.ErrClosed
		case call := <-l.calls:
			if s := l.answer(call); s != nil {
				return s, nil
			}
		}
	}
}

func (l *listener) answer(call *nats.Msg) *byteStream {
	if !api.ValidID(string(call.Data)) {
		return nil
	}
	caller, listener := streamEnds(string(call.Data))
	s, err := newByteStream(l.pool, listener, caller)
	if err != nil {
		return nil
	}
	if s.conn.Publish(call.Reply, nil) != nil {
		_ = s.Close()
		return nil
	}
	s.change(func() { s.open = true })
	return s
}

func (l *listener) Close() error {
	l.closing.Do(func() {
		_ = l.subscription.Unsubscribe() // it fails only if the connection is closed
		close(l.closed)
	})
	return nil
}

func (l *listener) Addr() net.Addr { return address(l.subscription.Subject) }
