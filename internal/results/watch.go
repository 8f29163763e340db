package results

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// Watch hears of one job. Messages can be missed, so a watcher also asks the ledger.
type Watch struct {
	// News gets a value when there is more output or a result, if output was asked for.
	News chan struct{}
	// Result gets the result otherwise. All who watch the job share the message.
	Result chan *Message

	watches  *watches
	link     *link
	subjects []string
}

// Message is a message as it arrived.
type Message = nats.Msg

// Watch subscribes to a job's result, and to its output too if asked. It needs
// a Close. While NATS is away it takes effect on the reconnect.
func (s *Store) Watch(tenant, id string, output bool) *Watch {
	// A wildcard makes the server go through its whole cache of subjects, so only a batch's row gets one.
	batch := ""
	if strings.HasPrefix(id, "row-") {
		batch = "*"
	}
	w := &Watch{watches: &s.watches, subjects: []string{api.ResultSubject(tenant, batch, id)}}
	if output {
		w.News, w.subjects = make(chan struct{}, 1), append(w.subjects, api.OutputSubject(tenant, id))
	} else {
		w.Result = make(chan *Message, 1)
	}
	s.watches.add(w)
	return w
}

// Confirm gives NATS a moment to register the subscriptions. Without it, a
// result that is published right now would be missed.
func (w *Watch) Confirm(ctx context.Context) {
	if w.link != nil && w.link.IsConnected() {
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		_ = w.link.FlushWithContext(ctx)
	}
}

// Close unsubscribes.
func (w *Watch) Close() { w.watches.remove(w) }

// watches has one subscription to each subject, however many watch it, so that the
// server sends each message once. Nothing bounds how much all jobs publish at once,
// so they have a connection of their own, whose loss only makes watchers hear later.
type watches struct {
	connect    func() (*link, error)
	connecting sync.Once
	// link is nil if there has been no watch.
	link *link

	mu     sync.Mutex
	topics map[string]*topic
}

type topic struct {
	subscription *nats.Subscription
	watchers     map[*Watch]struct{}
}

func (ws *watches) add(w *Watch) {
	ws.connecting.Do(func() {
		if l, err := ws.connect(); err == nil { // it keeps trying by itself while NATS is away
			ws.link, ws.topics = l, map[string]*topic{}
		}
	})
	if w.link = ws.link; w.link == nil {
		return
	}
	for _, subject := range w.subjects {
		ws.mu.Lock()
		t, exists := ws.topics[subject]
		if !exists {
			t = &topic{watchers: map[*Watch]struct{}{}}
			ws.topics[subject] = t
		}
		t.watchers[w] = struct{}{}
		ws.mu.Unlock()
		if !exists { // the topic lasts at least as long as this watch
			t.subscription, _ = ws.link.Subscribe(subject, func(msg *Message) { ws.deliver(t, msg) }) // fails only if the connection is closed
		}
	}
}

func (ws *watches) deliver(t *topic, msg *Message) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range t.watchers {
		select {
		case w.News <- struct{}{}:
		case w.Result <- msg:
		default:
		}
	}
}

func (ws *watches) remove(w *Watch) {
	for _, subject := range w.subjects {
		var unwatched *nats.Subscription
		ws.mu.Lock()
		if t := ws.topics[subject]; t != nil {
			if delete(t.watchers, w); len(t.watchers) == 0 {
				delete(ws.topics, subject)
				unwatched = t.subscription
			}
		}
		ws.mu.Unlock()
		if unwatched != nil {
			_ = unwatched.Unsubscribe() // fails only if the connection is closed
		}
	}
}

func (ws *watches) close() {
	if ws.connecting.Do(func() {}); ws.link != nil {
		ws.link.close()
	}
}

// DecodeResult reads a message from Watch.Result, and its traceparent.
func DecodeResult(msg *Message) (*api.ResultMessage, string, error) {
	result := new(api.ResultMessage)
	if err := codec.Unmarshal(msg.Data, result); err != nil {
		return nil, "", err
	}
	result.CreatedAt = result.CreatedAt.UTC()
	if result.FinishedAt != nil {
		result.FinishedAt = new(result.FinishedAt.UTC())
	}
	return result, msg.Header.Get("traceparent"), codec.CheckVersion("a result", result.V, api.MessageVersion)
}
