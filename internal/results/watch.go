package results

import (
	"context"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/codec"
)

// Watch hears of one job. Messages can be missed, so a watcher also asks the ledger.
type Watch struct {
	// Changed gets a value when there is more output or a result, if output was asked for.
	Changed chan struct{}
	// Result gets the result otherwise. All who watch the job share the message.
	Result chan *bus.Message

	watches *bus.Watches
	removes []func()
}

// Watch subscribes to a job's result, and to its output too if asked. It needs
// a Close. While NATS is away it takes effect on the reconnect.
func (s *Store) Watch(tenant, id string, output bool) *Watch {
	// A wildcard makes the server go through its whole cache of subjects, so only a batch's row gets one.
	batch := ""
	if strings.HasPrefix(id, "row-") {
		batch = "*"
	}
	w := &Watch{watches: s.bus.Watches}
	subjects := []string{api.ResultSubject(tenant, batch, id)}
	if output {
		w.Changed = make(chan struct{}, 1)
		subjects = append(subjects, api.OutputSubject(tenant, id))
	} else {
		w.Result = make(chan *bus.Message, 1)
	}
	for _, subject := range subjects {
		w.removes = append(w.removes, w.watches.Add(subject, w.deliver))
	}
	return w
}

// deliver uses whichever of the two channels is not nil, unless that is full.
func (w *Watch) deliver(msg *bus.Message) {
	select {
	case w.Changed <- struct{}{}:
	case w.Result <- msg:
	default:
	}
}

// Confirm gives NATS a moment to register the subscriptions. Without it, a
// result that is published right now would be missed.
func (w *Watch) Confirm(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_ = w.watches.Flush(ctx)
}

// Close unsubscribes.
func (w *Watch) Close() {
	for _, remove := range w.removes {
		remove()
	}
}

// DecodeResult reads a message from Watch.Result, and its traceparent.
func DecodeResult(msg *bus.Message) (*api.ResultMessage, string, error) {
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
