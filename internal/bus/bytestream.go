package bus

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// byteStream is one end of a byte stream. As with TCP, a write succeeds once it is on
// its way, and all that arrived before a break can still be read.
type byteStream struct {
	conn          *streamConn
	pool          *streamConnPool
	local, remote address
	// writing keeps each Write whole, and sending keeps frames in order.
	writing, sending sync.Mutex
	// over is closed when no more frames will come or go, and stopped once the heartbeat has ended too.
	over, stopped chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	// open is set once both ends are subscribed. No frame goes out before.
	open  bool
	inbox bytes.Buffer
	// ours is the state of this end, and theirs the last that the peer told.
	ours, theirs state
	// granted is ours.consumed as the peer last heard it, and consumedAtHeartbeat as it was at the last heartbeat.
	granted, consumedAtHeartbeat uint64
	// missedHeartbeats counts the heartbeats since the peer's last frame.
	missedHeartbeats            int
	broken                      error
	readDeadline, writeDeadline deadline
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (s *byteStream) Read(p []byte) (int, error) {
	n, grant, err := s.readInbox(p)
	if grant {
		_ = s.send(nil) // a failure shows in the next call
	}
	return n, err
}

// readInbox waits for data. grant says that the peer should hear how much has been read.
func (s *byteStream) readInbox(p []byte) (n int, grant bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.ours.flags&flagClosed != 0:
			return 0, false, net.ErrClosed
		case s.readDeadline.passed():
			return 0, false, os.ErrDeadlineExceeded
		case s.inbox.Len() > 0 || len(p) == 0:
			n, _ = s.inbox.Read(p)
			s.ours.consumed += uint64(n)
			grant = s.ours.consumed-s.granted >= s.ours.window()/4
			if grant && s.inbox.Len() == 0 {
				s.widen()
			}
			return n, grant, nil
		case s.theirs.flags&flagEOF != 0:
			return 0, false, io.EOF
		case s.broken != nil:
			return 0, false, s.broken
		}
	}
}

// widen takes a wide window, if there is one, for a reader that keeps up. The caller holds the lock.
func (s *byteStream) widen() {
	if s.ours.flags&flagNarrow != 0 && s.pool.tryTakeWideWindow() {
		s.ours.flags &^= flagNarrow
	}
}

// narrow gives back a wide window with its memory. The caller holds the lock, and needs nothing in the inbox.
func (s *byteStream) narrow() {
	s.inbox = bytes.Buffer{}
	if s.ours.flags&flagNarrow == 0 {
		s.ours.flags |= flagNarrow
		s.pool.returnWideWindow()
	}
}

func (s *byteStream) Write(p []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for written < len(p) {
		room, err := s.awaitRoom()
		if err != nil {
			return written, err
		}
		n := min(len(p)-written, room, frameBytes)
		if err := s.send(p[written : written+n]); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// awaitRoom waits until the peer can take more, and returns how much.
func (s *byteStream) awaitRoom() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.changed.Wait() {
		unread := s.ours.sent - s.theirs.consumed
		switch {
		case s.ours.flags&flagEOF != 0:
			return 0, net.ErrClosed
		case s.writeDeadline.passed():
			return 0, os.ErrDeadlineExceeded
		case s.broken != nil:
			return 0, s.broken
		case unread < s.theirs.window():
			return int(s.theirs.window() - unread), nil
		}
	}
}

// CloseWrite gives the peer an EOF after all that was written. Reading goes on.
func (s *byteStream) CloseWrite() error {
	s.change(func() { s.ours.flags |= flagEOF })
	return s.send(nil)
}

func (s *byteStream) Close() error {
	s.change(func() {
		s.ours.flags |= flagEOF | flagClosed
		s.narrow()
	})
	_ = s.send(nil) // without it, the peer finds out at its next heartbeat
	s.change(func() { s.fail(net.ErrClosed) })
	<-s.stopped
	return s.SetDeadline(time.Time{})
}

func (s *byteStream) LocalAddr() net.Addr  { return s.local }
func (s *byteStream) RemoteAddr() net.Addr { return s.remote }

func (s *byteStream) SetDeadline(t time.Time) error {
	return s.setDeadlines(t, &s.readDeadline, &s.writeDeadline)
}
func (s *byteStream) SetReadDeadline(t time.Time) error  { return s.setDeadlines(t, &s.readDeadline) }
func (s *byteStream) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writeDeadline) }

func (s *byteStream) setDeadlines(t time.Time, deadlines ...*deadline) error {
	s.change(func() {
		for _, d := range deadlines {
			if d.timer != nil {
				d.timer.Stop()
			}
			*d = deadline{at: t}
			if !t.IsZero() {
				d.timer = time.AfterFunc(time.Until(t), func() { s.change(func() {}) })
			}
		}
	})
	return nil
}

// change runs f under the lock, and wakes all who wait.
func (s *byteStream) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

// address is a NATS subject.
type address string

func (address) Network() string  { return "nats" }
func (a address) String() string { return string(a) }
