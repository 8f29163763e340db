package bus

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"
)

// Watches has one subscription to each subject, however many watch it, so that the
// server sends each message once. Nothing bounds how much all jobs publish at once, so
// they have a connection of their own, whose loss only makes watchers hear later.
type Watches struct {
	connect    func() (*connection, error)
	connecting sync.Once
	// conn is nil until it is first needed, and stays so if it cannot be made.
	conn *connection

	mu     sync.Mutex
	topics map[string]*topic
}

// topic is a subject that is being watched.
type topic struct {
	subscription *nats.Subscription
	watchers     map[*watcher]struct{}
}

type watcher struct{ deliver func(*Message) }

// connection returns nil if there is none.
func (ws *Watches) connection() *connection {
	ws.connecting.Do(func() {
		// While NATS is away this succeeds too, and keeps trying by itself.
		if conn, err := ws.connect(); err == nil {
			ws.conn = conn
			ws.topics = map[string]*topic{}
		}
	})
	return ws.conn
}

// Add calls deliver with each message on a subject, until remove is called. deliver must
// not block, and shares the message with others. Messages can be missed. While NATS is
// away, the watch takes effect on the reconnect.
func (ws *Watches) Add(subject string, deliver func(*Message)) (remove func()) {
	conn := ws.connection()
	if conn == nil {
		return func() {}
	}
	w := &watcher{deliver}
	ws.mu.Lock()
	t, exists := ws.topics[subject]
	if !exists {
		t = &topic{watchers: map[*watcher]struct{}{}}
		ws.topics[subject] = t
	}
	t.watchers[w] = struct{}{}
	ws.mu.Unlock()
	if !exists {
		// The topic lasts at least as long as this watch. The call fails only if the connection is closed.
		t.subscription, _ = conn.Subscribe(subject, func(msg *Message) { ws.deliver(t, msg) })
	}
	return func() { ws.remove(subject, w) }
}

// Flush returns once the server has registered the watches so far. Without a connection it returns at once.
func (ws *Watches) Flush(ctx context.Context) error {
	conn := ws.connection()
	if conn == nil || !conn.IsConnected() {
		return ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return classify(conn.FlushWithContext(ctx))
}

func (ws *Watches) deliver(t *topic, msg *Message) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range t.watchers {
		w.deliver(msg)
	}
}

func (ws *Watches) remove(subject string, w *watcher) {
	var unwatched *nats.Subscription
	ws.mu.Lock()
	if t := ws.topics[subject]; t != nil {
		delete(t.watchers, w)
		if len(t.watchers) == 0 {
			delete(ws.topics, subject)
			unwatched = t.subscription
		}
	}
	ws.mu.Unlock()
	if unwatched != nil {
		_ = unwatched.Unsubscribe() // fails only if the connection is closed
	}
}

func (ws *Watches) close() {
	// This waits for a connect that is under way, and prevents any later one.
	ws.connecting.Do(func() {})
	if ws.conn != nil {
		ws.conn.close()
	}
}
