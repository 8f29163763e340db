//go:build linux

package machine

import (
	"context"
	"syscall"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// Process is the first process of a job that runs in a session.
type Process struct {
	session *Session
	run     string
}

// Signal signals its process group.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	return p.control(ctx, wire.SessionCall{Run: p.run, Signal: int(signal)})
}

// Resize sets the size of its terminal.
func (p *Process) Resize(ctx context.Context, size api.Terminal) error {
	return p.control(ctx, wire.SessionCall{Run: p.run, Resize: window(size)})
}

func (p *Process) control(ctx context.Context, call wire.SessionCall) error {
	reply, err := p.session.once(ctx, call)
	if err == nil && !reply.Done {
		return runner.ErrEnded
	}
	return err
}

func window(size api.Terminal) *wire.Window {
	return &wire.Window{Rows: uint16(size.Rows), Cols: uint16(size.Cols)}
}

// Port is a TCP connection into a session.
type Port struct{ conn *wire.Conn }

// Dial connects to a port on the session's loopback interface.
func (s *Session) Dial(ctx context.Context, port int) (runner.Port, error) {
	l := link{path: s.socket()}
	reply, err := l.exchange(ctx, func(c *wire.Conn) error { return c.Send(wire.Request{Session: &wire.SessionCall{Dial: port}}) })
	if err == nil && l.conn == nil {
		err = ctx.Err()
	}
	if err == nil && !reply.Done {
		err = runner.ErrPortClosed
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return &Port{l.conn}, nil
}

func (p *Port) Read(b []byte) (int, error)  { return p.conn.Read(b) }
func (p *Port) Write(b []byte) (int, error) { return p.conn.Write(b) }

// CloseWrite tells the server that no more will come.
func (p *Port) CloseWrite() error { return p.conn.CloseWrite() }

// Close ends the connection, and any Read or Write.
func (p *Port) Close() error { return p.conn.Close() }
