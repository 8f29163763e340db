package results

import (
	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// AnnounceSession sends an event to a session's subject, which no stream stores.
// It has reached the server once a later Ping of the bus has.
func (s *Store) AnnounceSession(tenant, id string, state api.SessionState, reason api.SessionReason) error {
	body := codec.MustMarshal(api.SessionMessage{V: api.MessageVersion, ID: id, State: state, Reason: reason})
	return s.bus.Publish(api.SessionSubject(tenant, id), body)
}
