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
		events := make([]SessionEvent, len(lines))
		for i, line := range lines {
			// A line is the event's number, ref, state and reason.
			words := strings.Fields(line)
			published = words[0]
			events[i] = SessionEvent{Ref: ParseRef(words[1]), State: api.SessionState(words[2]), Reason: api.SessionReason(words[3])}
		}
		leased, cancel := context.WithDeadline(ctx, deadline)
		err = publish(leased, events)
		cancel()
		if err != nil {
			return err
		}
	}
}
