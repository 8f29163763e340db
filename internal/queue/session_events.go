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

// AnnounceSessions hands the events that wait to publish, oldest first, unless
// another caller is doing that. Those that it fails on come again. The caller's
// name is unique, and stays the same from call to call.
func (l *Ledger) AnnounceSessions(ctx context.Context, caller string, publish func(context.Context, []SessionEvent) error) error {
	for published := "0"; ; {
		// Counted from before the lease starts, so that publishing ends before it does.
		deadline := time.Now().Add(eventLease)
		lines, err := l.run(ctx, sessionEventsScript, script.Args{
			"caller":          caller,
			"published_up_to": published,
			"lease_us":        eventLease.Microseconds(),
		}).StringSlice()
		if err != nil || len(lines) == 0 {
			return err
		}
		events := make([]SessionEvent, len(lines))
		for i, line := range lines {
			words := strings.Fields(line)
			published, events[i] = words[0], SessionEvent{ParseRef(words[1]), api.SessionState(words[2]), api.SessionReason(words[3])}
		}
		leased, cancel := context.WithDeadline(ctx, deadline)
		err = publish(leased, events)
		cancel()
		if err != nil {
			return err
		}
	}
}
