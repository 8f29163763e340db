//go:build linux

// Package guestclient is the worker's end of the protocol in package wire: connections to a guest that
// replace themselves when they break, and the requests that every runtime makes.
package guestclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

const (
	// maxRedials bounds how often one call replaces its connection.
	maxRedials = 8
	// readyTimeout bounds the start of a guest.
	readyTimeout = 20 * time.Second
)

// Conn is a connection to a guest, for one request at a time. It dials when it is first used, and
// again whenever the connection has broken or has been closed.
type Conn struct {
	socket string
	conn   *wire.Conn
}

// NewConn returns a connection to the guest that listens at socket. It needs a Close.
func NewConn(socket string) *Conn { return &Conn{socket: socket} }

// Call makes a request that is safe to repeat, and repeats it for as long as connections break
// while the guest still listens.
func (c *Conn) Call(ctx context.Context, req wire.Request, fds ...int) (wire.Reply, error) {
	for redials := 0; ; redials++ {
		reply, err := c.CallOnce(ctx, req, fds...)
		if err == nil || errors.Is(err, runner.ErrSandboxFailed) || ctx.Err() != nil || redials == maxRedials {
			return reply, err
		}
		time.Sleep(time.Millisecond << redials)
	}
}

// CallOnce makes a request that must not be repeated.
func (c *Conn) CallOnce(ctx context.Context, req wire.Request, fds ...int) (wire.Reply, error) {
	return c.Exchange(ctx, func(conn *wire.Conn) error { return conn.Send(req, fds...) })
}

// Exchange calls send once, to write a request and all that follows it, and then reads the reply.
func (c *Conn) Exchange(ctx context.Context, send func(*wire.Conn) error) (reply wire.Reply, err error) {
	if c.conn == nil {
		c.conn, err = wire.Dial(c.socket)
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
			return reply, fmt.Errorf("%w: its guest is not running", runner.ErrSandboxFailed)
		}
		if err != nil {
			return reply, err
		}
	}
	conn := c.conn
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	err = send(conn)
	if err == nil {
		reply, err = conn.Receive()
	}
	interrupted := !stop()
	if interrupted || err != nil {
		c.Close()
	}
	if err != nil {
		return reply, fmt.Errorf("talk to the guest: %w", errors.Join(context.Cause(ctx), err))
	}
	if reply.Fault != "" {
		return reply, fmt.Errorf("%w: %.500q", runner.ErrSandboxFailed, reply.Fault)
	}
	return reply, nil
}

// Connected reports whether the connection is open, and the guest has not hung up.
func (c *Conn) Connected() bool { return c.conn != nil && c.conn.Quiet() }

// Close closes the present connection, if there is one.
func (c *Conn) Close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

// AwaitReady returns once a guest that has just been started answers. It gives up as soon as
// guestLog, which returns the end of an error message, has anything to say.
func (c *Conn) AwaitReady(ctx context.Context, guestLog func() string) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for {
		_, err := c.Call(ctx, wire.Request{})
		if err == nil {
			return nil
		}
		if log := guestLog(); ctx.Err() != nil || log != "" {
			return fmt.Errorf("the guest never became ready: %w%s", err, log)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// IsBroken reports whether an error is that of a connection which broke during a request.
func IsBroken(err error) bool {
	return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
