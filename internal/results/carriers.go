package results

import (
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"
)

const (
	// streamsPerCarrier keeps the windows on one connection to half of what NATS lets wait.
	streamsPerCarrier = (32 << 20) / window
	// wideWindows is how many streams of a store may have one at a time. The others
	// go on with narrow ones, so slow readers cost little memory and stop nobody.
	wideWindows = 64
)

// carrier is a connection that has only byte streams.
type carrier struct {
	*link
	streams int
}

// carriers opens as many as the streams need.
type carriers struct {
	connect    func() (*link, error)
	connecting singleflight.Group

	mu     sync.Mutex
	all    []*carrier
	wide   int
	closed bool
}

// board returns a carrier for one more stream, which must leave it.
func (cs *carriers) board() (*carrier, error) {
	for {
		cs.mu.Lock()
		all := slices.Clone(cs.all)
		cs.mu.Unlock()
		for _, c := range all {
			if c.IsConnected() && cs.takeRoom(c) {
				return c, nil
			}
		}
		if _, err, _ := cs.connecting.Do("", func() (any, error) { return nil, cs.add() }); err != nil {
			return nil, err
		}
	}
}

func (cs *carriers) takeRoom(c *carrier) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.streams == streamsPerCarrier || !slices.Contains(cs.all, c) {
		return false
	}
	c.streams++
	return true
}

func (cs *carriers) add() error {
	l, err := cs.connect()
	if err != nil {
		return err
	}
	cs.mu.Lock()
	closed := cs.closed
	if !closed {
		cs.all = append(cs.all, &carrier{link: l})
	}
	cs.mu.Unlock()
	if closed {
		l.close()
		return nats.ErrConnectionClosed
	}
	return nil
}

// leave closes a carrier that it empties, unless the next stream would need that.
func (cs *carriers) leave(c *carrier) {
	cs.mu.Lock()
	c.streams--
	spare := c.streams == 0 && slices.ContainsFunc(cs.all, func(other *carrier) bool { return other != c && other.streams < streamsPerCarrier })
	if spare {
		cs.all = slices.DeleteFunc(cs.all, func(other *carrier) bool { return other == c })
	}
	cs.mu.Unlock()
	if spare {
		c.close()
	}
}

func (cs *carriers) takeWindow() bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.wide == wideWindows {
		return false
	}
	cs.wide++
	return true
}

func (cs *carriers) returnWindow() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.wide--
}

func (cs *carriers) close() {
	cs.mu.Lock()
	all := cs.all
	cs.all, cs.closed = nil, true
	cs.mu.Unlock()
	for _, c := range all {
		c.close()
	}
}
