package queue

import (
	"context"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue/script"
)

var sessionEventsScript = loadScript("session_events")

// eventLease is how long one caller has the events to itself.
const eventLease = 5 * time.Second

// SessionEvent says that a session came to a state.
type SessionEvent struct {
	Ref    Ref
	State  api.SessionState
	Reason api.SessionReason
	// Key and Labels are empty if the session has been forgotten since.
	Key    string
	Labels map[string]string
}

// PublishEvents hands the events that wait to publish, oldest first, unless
// another caller is doing that. Those that it fails on come again. The caller's
// name is unique, and stays the same from call to call.
func (s *Sessions) PublishEvents(ctx context.Context, caller string, publish func(context.Context, []SessionEvent) error) error {
	for published := "0"; ; {
		// Counted from before the lease starts, so that publishing ends before it does.
		deadline := time.Now().Add(eventLease)
		lines, err := run(ctx, s.client, sessionEventsScript, script.Args{
			"caller":          caller,
			"published_up_to": published,
			"lease_us":        eventLease.Microseconds(),
		}).StringSlice()
		if err != nil || len(lines) == 0 {
			return err
		}
		var events []SessionEvent
		events, published, err = s.readEvents(ctx, lines)
		if err != nil {
			return err
		}
		leased, cancel := context.WithDeadline(ctx, deadline)
		err = publish(leased, events)
		cancel()
		if err != nil {
			return err
		}
	}
}

// readEvents takes lines that have an event's number, ref, state and reason. It also returns the last number.
func (s *Sessions) readEvents(ctx context.Context, lines []string) (events []SessionEvent, last string, err error) {
	var refs []Ref
	for _, line := range lines {
		words := strings.Fields(line)
		last = words[0]
		refs = append(refs, ParseRef(words[1]))
		events = append(events, SessionEvent{Ref: ParseRef(words[1]), State: api.SessionState(words[2]), Reason: api.SessionReason(words[3])})
	}
	sessions, err := s.getAll(ctx, refs)
	byRef := map[Ref]*SessionRecord{}
	for _, session := range sessions {
		byRef[session.Ref] = session
	}
	for i := range events {
		if session := byRef[events[i].Ref]; session != nil {
			events[i].Key, events[i].Labels = session.meta.Key, session.Head.Labels
		}
	}
	return events, last, err
}
