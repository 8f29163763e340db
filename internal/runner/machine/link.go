//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// maxRedials bounds how often one call replaces its connection.
const maxRedials = 8

// link is the way to a guest. It makes a new connection whenever one breaks.
type link struct {
	path string
	conn *wire.Conn
}

// call makes a request that is safe to repeat, and repeats it for as long as
// connections break while the guest still listens.
func (l *link) call(ctx context.Context, req wire.Request, fds ...int) (wire.Reply, error) {
	for redials := 0; ; redials++ {
		reply, err := l.exchange(ctx, func(c *wire.Conn) error { return c.Send(req, fds...) })
		if err == nil || errors.Is(err, runner.ErrSandboxFailed) || ctx.Err() != nil || redials == maxRedials {
			return reply, err
		}
		time.Sleep(time.Millisecond << redials)
	}
}

// exchange sends once and reads the reply.
func (l *link) exchange(ctx context.Context, send func(*wire.Conn) error) (reply wire.Reply, err error) {
	if l.conn == nil {
		l.conn, err = wire.Dial(l.path)
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
			return reply, fmt.Errorf("%w: its guest is not running", runner.ErrSandboxFailed)
		}
		if err != nil {
			return reply, err
		}
	}
	conn := l.conn
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	if err = send(conn); err == nil {
		reply, err = conn.Receive()
	}
	if !stop() || err != nil {
		l.close()
	}
	if err != nil {
		return reply, fmt.Errorf("talk to the guest: %w", errors.Join(context.Cause(ctx), err))
	}
	if reply.Fault != "" {
		return reply, fmt.Errorf("%w: %.500q", runner.ErrSandboxFailed, reply.Fault)
	}
	return reply, nil
}

func (l *link) close() {
	if l.conn != nil {
		_ = l.conn.Close()
		l.conn = nil
	}
}
