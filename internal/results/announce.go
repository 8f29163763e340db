package results

import (
	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// AnnounceSession sends an event to a session's subject, which no stream stores.
// It has reached the server once a later Ping of the bus has.
func (s *Store) AnnounceSession(tenant string, event api.SessionMessage) error {
	event.V = api.MessageVersion
	if event.Labels == nil {
		event.Labels = map[string]string{}
	}
	return s.bus.Publish(api.SessionSubject(tenant, event.ID), codec.MustMarshal(event))
}
