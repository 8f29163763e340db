package bus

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
// with its sender's whole state, and each end sends one at every heartbeat: a lost
// grant or EOF is made good by the next frame, and lost data shows as a gap.
const (
	// wideWindow bounds the bytes of one direction that are sent and not yet read.
	wideWindow = 512 << 10
	// narrowWindow takes its place unless the reader has one of the few wide ones.
	narrowWindow = 32 << 10
	frameBytes   = 64 << 10
	headerBytes  = 1 + 8 + 8

	heartbeatInterval = time.Second
	// maxMissedHeartbeats is how many heartbeats a peer that is still subscribed may miss.
	maxMissedHeartbeats = 15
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
func (st state) window() uint64 {
	if st.flags&flagNarrow != 0 {
		return narrowWindow
	}
	return wideWindow
}

func (st state) frame(data []byte) []byte {
	frame := append(make([]byte, 0, headerBytes+len(data)), st.flags)
	frame = binary.BigEndian.AppendUint64(frame, st.sent)
	frame = binary.BigEndian.AppendUint64(frame, st.consumed)
	return append(frame, data...)
}

func newByteStream(pool *streamConnPool, local, remote address) (*byteStream, error) {
	conn, err := pool.acquire()
	if err != nil {
		return nil, classify(err)
	}
	s := &byteStream{
		conn: conn, pool: pool, local: local, remote: remote, over: make(chan struct{}), stopped: make(chan struct{}),
		ours: state{flags: flagNarrow}, theirs: state{flags: flagNarrow},
	}
	s.changed = sync.NewCond(&s.mu)
	subscription, err := conn.Subscribe(string(local), func(msg *nats.Msg) { s.change(func() { s.receive(msg.Data) }) })
	if err != nil {
		pool.release(conn)
		return nil, classify(err)
	}
	go s.sendHeartbeats(subscription)
	return s, nil
}

// send publishes this end's state and data, for which the caller has found room.
func (s *byteStream) send(data []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.mu.Lock()
	err := s.broken
	if len(data) > 0 && s.ours.flags&flagEOF != 0 {
		err = net.ErrClosed
	}
	if err == nil {
		s.ours.sent += uint64(len(data))
		s.granted = s.ours.consumed
	}
	ours, open := s.ours, s.open
	s.mu.Unlock()
	if err != nil || !open {
		return err
	}
	// The server answers with an empty message if nobody is subscribed.
	if err = s.conn.PublishRequest(string(s.remote), string(s.local), ours.frame(data)); err != nil {
		err = fmt.Errorf("%w: %w", ErrBroken, err)
		s.change(func() { s.fail(err) })
	}
	return err
}

// receive takes a frame. The caller holds the lock.
func (s *byteStream) receive(frame []byte) {
	if s.broken != nil {
		return
	}
	if len(frame) < headerBytes {
		s.fail(fmt.Errorf("%w: the peer is gone", ErrBroken))
		return
	}
	theirs := state{flags: frame[0], sent: binary.BigEndian.Uint64(frame[1:]), consumed: binary.BigEndian.Uint64(frame[9:])}
	data := frame[headerBytes:]
	switch {
	case theirs.sent != s.theirs.sent+uint64(len(data)):
		s.fail(fmt.Errorf("%w: a message was lost", ErrBroken))
	case theirs.sent-s.ours.consumed > wideWindow || theirs.consumed > s.ours.sent:
		s.fail(fmt.Errorf("%w: the peer ignored its window", ErrBroken))
	default:
		s.theirs = theirs
		s.missedHeartbeats = 0
		s.inbox.Write(data)
		if theirs.flags&flagClosed != 0 {
			s.fail(fmt.Errorf("%w: the peer closed it", ErrBroken))
		}
	}
}

// fail ends the traffic. The caller holds the lock.
func (s *byteStream) fail(err error) {
	if s.broken == nil {
		s.broken = err
		close(s.over)
	}
}

// sendHeartbeats counts heartbeats rather than time, so that a stall of this process is not taken for the peer's.
func (s *byteStream) sendHeartbeats(subscription *nats.Subscription) {
	defer close(s.stopped)
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.over:
			_ = subscription.Unsubscribe() // it fails only if the connection is closed
			s.pool.release(s.conn)
			return
		case <-ticker.C:
		}
		s.change(func() {
			s.missedHeartbeats++
			if s.missedHeartbeats > maxMissedHeartbeats {
				s.fail(fmt.Errorf("%w: the peer was silent for %s", ErrBroken, maxMissedHeartbeats*heartbeatInterval))
			}
			if s.ours.consumed == s.consumedAtHeartbeat && s.inbox.Len() == 0 {
				s.narrow()
			}
			s.consumedAtHeartbeat = s.ours.consumed
		})
		_ = s.send(nil) // a failure closes over
	}
}
