//go:build linux

package guestclient

import (
	"context"
	"net"
	"sync"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// Pool lends connections to one guest, and keeps one open between calls. It is safe for concurrent use.
type Pool struct {
	socket string

	mu   sync.Mutex
	idle *wire.Conn
}

// NewPool returns a pool for the guest that listens at socket. It needs a Close.
func NewPool(socket string) *Pool { return &Pool{socket: socket} }

// Socket returns where the guest listens.
func (p *Pool) Socket() string { return p.socket }

// Get lends a connection, which must be given back with Put.
func (p *Pool) Get() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn := &Conn{socket: p.socket, conn: p.idle}
	p.idle = nil
	return conn
}

// Put takes back a connection.
func (p *Pool) Put(conn *Conn) {
	p.mu.Lock()
	if p.idle == nil {
		p.idle = conn.conn
		conn.conn = nil
	}
	p.mu.Unlock()
	conn.Close()
}

// Close closes the connection that no call is using.
func (p *Pool) Close() { p.Get().Close() }

// Call makes a session call that is safe to repeat.
func (p *Pool) Call(ctx context.Context, call wire.SessionCall, fds ...int) (wire.Reply, error) {
	conn := p.Get()
	defer p.Put(conn)
	return conn.Call(ctx, wire.Request{Session: &call}, fds...)
}

// CallOnce makes a session call that must not be repeated.
func (p *Pool) CallOnce(ctx context.Context, call wire.SessionCall, fds ...int) (wire.Reply, error) {
	conn := p.Get()
	defer p.Put(conn)
	return conn.CallOnce(ctx, wire.Request{Session: &call}, fds...)
}

// Listen is Conn.Listen on a lent connection.
func (p *Pool) Listen(ctx context.Context, port int) (net.Listener, error) {
	conn := p.Get()
	defer p.Put(conn)
	return conn.Listen(ctx, port)
}

// Dial connects to a port on the loopback interface of a session's cell. It uses a connection of its
// own, which from then on carries the port's bytes.
func (p *Pool) Dial(ctx context.Context, port int) (runner.Port, error) {
	conn := NewConn(p.socket)
	reply, err := conn.CallOnce(ctx, wire.Request{Session: &wire.SessionCall{Dial: port}})
	if err == nil && conn.conn == nil { // ctx ended just as the reply came
		err = ctx.Err()
	}
	if err == nil && !reply.Done {
		err = runner.ErrPortClosed
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn.conn, nil
}
