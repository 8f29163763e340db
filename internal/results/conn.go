package results

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// conn is one end of a byte stream. As with TCP, a write succeeds once it is on
// its way, and all that arrived before a break can still be read.
type conn struct {
	nats          *carrier
	carriers      *carriers
	local, remote address
	// writing keeps each Write whole, and sending keeps frames in order.
	writing, sending sync.Mutex
	// over is closed when no more frames will come or go, and stopped once the pulse has ended too.
	over, stopped chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	// open is set once both ends are subscribed. No frame goes out before.
	open  bool
	inbox bytes.Buffer
	// ours is the state of this end, and theirs the last that the peer told.
	ours, theirs state
	// granted is ours.consumed as the peer last heard it, and lastPulse as it was at the last pulse.
	granted, lastPulse uint64
	// quiet counts the pulses since the peer's last frame.
	quiet           int
	broken          error
	readBy, writeBy deadline
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (c *conn) Read(p []byte) (int, error) {
	n, grant, err := c.take(p)
	if grant {
		_ = c.send(nil) // a failure shows in the next call
	}
	return n, err
}

func (c *conn) take(p []byte) (n int, grant bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.changed.Wait() {
		switch {
		case c.ours.flags&flagClosed != 0:
			return 0, false, net.ErrClosed
		case c.readBy.passed():
			return 0, false, os.ErrDeadlineExceeded
		case c.inbox.Len() > 0 || len(p) == 0:
			n, _ = c.inbox.Read(p)
			c.ours.consumed += uint64(n)
			if grant = c.ours.consumed-c.granted >= c.ours.window()/4; grant && c.inbox.Len() == 0 {
				c.widen()
			}
			return n, grant, nil
		case c.theirs.flags&flagEOF != 0:
			return 0, false, io.EOF
		case c.broken != nil:
			return 0, false, c.broken
		}
	}
}

// widen takes a wide window, if there is one, for a reader that keeps up. The caller holds the lock.
func (c *conn) widen() {
	if c.ours.flags&flagNarrow != 0 && c.carriers.takeWindow() {
		c.ours.flags &^= flagNarrow
	}
}

// narrow gives back a wide window with its memory. The caller holds the lock, and needs nothing in the inbox.
func (c *conn) narrow() {
	c.inbox = bytes.Buffer{}
	if c.ours.flags&flagNarrow == 0 {
		c.ours.flags |= flagNarrow
		c.carriers.returnWindow()
	}
}

func (c *conn) Write(p []byte) (written int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for written < len(p) {
		room, err := c.room()
		if err != nil {
			return written, err
		}
		n := min(len(p)-written, room, frameBytes)
		if err := c.send(p[written : written+n]); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// room waits until the peer can take more, and returns how much.
func (c *conn) room() (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.changed.Wait() {
		switch unread := c.ours.sent - c.theirs.consumed; {
		case c.ours.flags&flagEOF != 0:
			return 0, net.ErrClosed
		case c.writeBy.passed():
			return 0, os.ErrDeadlineExceeded
		case c.broken != nil:
			return 0, c.broken
		case unread < c.theirs.window():
			return int(c.theirs.window() - unread), nil
		}
	}
}

// CloseWrite gives the peer an EOF after all that was written. Reading goes on.
func (c *conn) CloseWrite() error {
	c.change(func() { c.ours.flags |= flagEOF })
	return c.send(nil)
}

func (c *conn) Close() error {
	c.change(func() {
		c.ours.flags |= flagEOF | flagClosed
		c.narrow()
	})
	_ = c.send(nil) // without it, the peer finds out at its next pulse
	c.change(func() { c.fail(net.ErrClosed) })
	<-c.stopped
	return c.SetDeadline(time.Time{})
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error      { return c.setDeadlines(t, &c.readBy, &c.writeBy) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.readBy) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeBy) }

func (c *conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	c.change(func() {
		for _, d := range deadlines {
			if d.timer != nil {
				d.timer.Stop()
			}
			if *d = (deadline{at: t}); !t.IsZero() {
				d.timer = time.AfterFunc(time.Until(t), func() { c.change(func() {}) })
			}
		}
	})
	return nil
}

// change runs f under the lock, and wakes all who wait.
func (c *conn) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	c.changed.Broadcast()
}

// address is a NATS subject.
type address string

func (address) Network() string  { return "nats" }
func (a address) String() string { return string(a) }
