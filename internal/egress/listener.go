package egress

import (
	"context"
	"net"
	"sync"

	"github.com/sandq/sandq/internal/share"
)

// Bounds on open connections. Any more wait in the kernel's backlog for one to close.
const (
	MaxCellConnections   = 128
	MaxWorkerConnections = 4096
	// ownConnections of each cell are outside the worker's count, so that no cells can shut another out.
	ownConnections = 8
)

// limitedListener bounds a cell's open connections, and closes them when ctx ends.
type limitedListener struct {
	net.Listener
	ctx context.Context
	// These are semaphores. A connection holds a slot of cell, and a worker slot:
	// either one that is reserved for this cell, or one of its tenant's share.
	cell, reserved chan struct{}
	shared         *share.Limiter
	tenant         string
	// onFull is called when a connection must wait for a worker slot.
	onFull func()
	open   sync.WaitGroup
}

// Accept acquires the worker slot last, so that a cell which is idle holds none.
func (l *limitedListener) Accept() (net.Conn, error) {
	select {
	case l.cell <- struct{}{}:
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
	conn, err := l.Listener.Accept()
	if err != nil {
		<-l.cell
		return nil, err
	}
	releaseWorkerSlot := l.acquireWorkerSlot()
	if releaseWorkerSlot == nil {
		_ = conn.Close()
		<-l.cell
		return nil, net.ErrClosed
	}
	l.open.Add(1)
	stop := context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	return &limitedConn{conn, sync.OnceFunc(func() {
		stop()
		releaseWorkerSlot()
		<-l.cell
		l.open.Done()
	})}, nil
}

// acquireWorkerSlot prefers a reserved slot. It returns nil once the cell has ended.
func (l *limitedListener) acquireWorkerSlot() (release func()) {
	releaseReserved := func() { <-l.reserved }
	select {
	case l.reserved <- struct{}{}:
		return releaseReserved
	default:
	}
	if release := l.shared.TryAcquire(l.tenant, 1); release != nil {
		return release
	}
	l.onFull()
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	granted := make(chan func(), 1)
	go func() {
		release, _ := l.shared.Acquire(ctx, l.tenant, 1)
		granted <- release
	}()
	select {
	case release := <-granted:
		return release
	case l.reserved <- struct{}{}:
		cancel()
		if spare := <-granted; spare != nil {
			spare()
		}
		return releaseReserved
	}
}

// limitedConn releases its slots when it is closed.
type limitedConn struct {
	net.Conn
	release func()
}

func (c *limitedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

func (c *limitedConn) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}
