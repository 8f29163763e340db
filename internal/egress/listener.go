package egress

import (
	"context"
	"net"
	"sync"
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
	// either one that is reserved for this cell, or one that all cells share.
	cell, reserved, shared chan struct{}
	// onFull is called when a connection must wait for a worker slot.
	onFull func()
	open   sync.WaitGroup
}

// Accept acquires the worker slot last, so that a cell which is idle holds none.
func (l *limitedListener) Accept() (net.Conn, error) {
	if l.acquireEither(l.cell, nil) == nil {
		return nil, net.ErrClosed
	}
	conn, err := l.Listener.Accept()
	if err != nil {
		<-l.cell
		return nil, err
	}
	workerSlots := l.acquireWorkerSlot()
	if workerSlots == nil {
		_ = conn.Close()
		<-l.cell
		return nil, net.ErrClosed
	}
	l.open.Add(1)
	stop := context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	return &limitedConn{conn, sync.OnceFunc(func() {
		stop()
		<-workerSlots
		<-l.cell
		l.open.Done()
	})}, nil
}

// acquireWorkerSlot prefers a reserved slot. It returns as acquireEither does.
func (l *limitedListener) acquireWorkerSlot() chan struct{} {
	for _, slots := range []chan struct{}{l.reserved, l.shared} {
		select {
		case slots <- struct{}{}:
			return slots
		default:
		}
	}
	l.onFull()
	return l.acquireEither(l.reserved, l.shared)
}

// acquireEither waits for a slot of either semaphore and returns that semaphore, or
// nil once the cell has ended.
func (l *limitedListener) acquireEither(first, second chan struct{}) chan struct{} {
	var acquired chan struct{}
	select {
	case first <- struct{}{}:
		acquired = first
	case second <- struct{}{}:
		acquired = second
	case <-l.ctx.Done():
		return nil
	}
	if l.ctx.Err() != nil {
		<-acquired
		return nil
	}
	return acquired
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
