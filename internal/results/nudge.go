package results

func nudgeSubject(incarnation string) string { return "sandq-worker." + incarnation + ".nudge" }

// Nudge asks a worker to send a heartbeat now, because the ledger has news for
// it. A nudge that is lost only makes the news wait for the next heartbeat.
func (s *Store) Nudge(incarnation string) { _ = s.conn.Publish(nudgeSubject(incarnation), nil) }

// Nudges returns a worker's nudges, and the function that ends them.
func (s *Store) Nudges(incarnation string) (<-chan *Message, func()) {
	nudges := make(chan *Message, 1)
	// Both calls fail only if the connection is closed.
	subscription, _ := s.conn.ChanSubscribe(nudgeSubject(incarnation), nudges)
	return nudges, func() { _ = subscription.Unsubscribe() }
}
