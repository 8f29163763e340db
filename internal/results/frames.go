package results

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Core NATS keeps a sender's order but may drop a message. So each frame starts
// with its sender's whole state, and each end sends one at every pulse: a lost
// grant or EOF is made good by the next frame, and lost data shows as a gap.
const (
	// window bounds the bytes of one direction that are sent and not yet read.
	window = 512 << 10
	// narrowWindow takes its place unless the reader has one of the few wide ones.
	narrowWindow = 32 << 10
	frameBytes   = 64 << 10
	headerBytes  = 1 + 8 + 8

	pulse = time.Second
	// maxQuiet is how many pulses a peer that is still subscribed may miss.
	maxQuiet = 15
)

const (
	flagEOF    = 1 << iota // the sender writes no more
	flagClosed             // nor does it read
	flagNarrow             // it takes only narrowWindow
)

// ErrBroken marks a byte stream that ended without its peer's EOF.
var ErrBroken = errors.New("the stream over NATS broke")

// state is what one end has done, with the frame that carries it.
type state struct {
	flags          byte
	sent, consumed uint64
}

// window returns how many unread bytes the end with this state takes.
func (s state) window() uint64 {
	if s.flags&flagNarrow != 0 {
		return narrowWindow
	}
	return window
}

func (s state) frame(data []byte) []byte {
	frame := append(make([]byte, 0, headerBytes+len(data)), s.flags)
	frame = binary.BigEndian.AppendUint64(frame, s.sent)
	frame = binary.BigEndian.AppendUint64(frame, s.consumed)
	return append(frame, data...)
}

func (s *Store) newConn(local, remote address) (*conn, error) {
	carrier, err := s.carriers.board()
	if err != nil {
		return nil, classify(err)
	}
	c := &conn{
		nats: carrier, carriers: &s.carriers, local: local, remote: remote, over: make(chan struct{}), stopped: make(chan struct{}),
		ours: state{flags: flagNarrow}, theirs: state{flags: flagNarrow},
	}
	c.changed = sync.NewCond(&c.mu)
	subscription, err := carrier.Subscribe(string(local), func(msg *nats.Msg) { c.change(func() { c.receive(msg.Data) }) })
	if err != nil {
		s.carriers.leave(carrier)
		return nil, classify(err)
	}
	go c.beat(subscription)
	return c, nil
}

// send publishes this end's state and data, for which the caller has found room.
func (c *conn) send(data []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.mu.Lock()
	err := c.broken
	if len(data) > 0 && c.ours.flags&flagEOF != 0 {
		err = net.ErrClosed
	}
	if err == nil {
		c.ours.sent += uint64(len(data))
		c.granted = c.ours.consumed
	}
	ours, open := c.ours, c.open
	c.mu.Unlock()
	if err != nil || !open {
		return err
	}
	// The server answers with an empty message if nobody is subscribed.
	if err = c.nats.PublishRequest(string(c.remote), string(c.local), ours.frame(data)); err != nil {
		err = fmt.Errorf("%w: %w", ErrBroken, err)
		c.change(func() { c.fail(err) })
	}
	return err
}

// receive takes a frame. The caller holds the lock.
func (c *conn) receive(frame []byte) {
	if c.broken != nil {
		return
	}
	if len(frame) < headerBytes {
		c.fail(fmt.Errorf("%w: the peer is gone", ErrBroken))
		return
	}
	theirs, data := state{frame[0], binary.BigEndian.Uint64(frame[1:]), binary.BigEndian.Uint64(frame[9:])}, frame[headerBytes:]
	switch {
	case theirs.sent != c.theirs.sent+uint64(len(data)):
		c.fail(fmt.Errorf("%w: a message was lost", ErrBroken))
	case theirs.sent-c.ours.consumed > window || theirs.consumed > c.ours.sent:
		c.fail(fmt.Errorf("%w: the peer ignored its window", ErrBroken))
	default:
		c.theirs, c.quiet = theirs, 0
		c.inbox.Write(data)
		if theirs.flags&flagClosed != 0 {
			c.fail(fmt.Errorf("%w: the peer closed it", ErrBroken))
		}
	}
}

// fail ends the traffic. The caller holds the lock.
func (c *conn) fail(err error) {
	if c.broken == nil {
		c.broken = err
		close(c.over)
	}
}

// beat counts pulses rather than time, so that a stall of this process is not taken for the peer's.
func (c *conn) beat(subscription *nats.Subscription) {
	defer close(c.stopped)
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	for {
		select {
		case <-c.over:
			_ = subscription.Unsubscribe() // it fails only if the connection is closed
			c.carriers.leave(c.nats)
			return
		case <-ticker.C:
		}
		c.change(func() {
			if c.quiet++; c.quiet > maxQuiet {
				c.fail(fmt.Errorf("%w: the peer was silent for %s", ErrBroken, maxQuiet*pulse))
			}
			if c.ours.consumed == c.lastPulse && c.inbox.Len() == 0 {
				c.narrow()
			}
			c.lastPulse = c.ours.consumed
		})
		_ = c.send(nil) // a failure closes over
	}
}
