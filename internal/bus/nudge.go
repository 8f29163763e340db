package bus

func nudgeSubject(incarnation string) string { return "sandq-worker." + incarnation + ".nudge" }

// Nudge asks a worker to send a heartbeat now, because the ledger has news for
// it. A nudge that is lost only makes the news wait for the next heartbeat.
func (c *Conn) Nudge(incarnation string) { _ = c.main.Publish(nudgeSubject(incarnation), nil) }

// Nudges returns a worker's nudges, and the function that ends them.
func (c *Conn) Nudges(incarnation string) (<-chan *Message, func()) {
	nudges := make(chan *Message, 1)
	// Both calls fail only if the connection is closed.
	subscription, _ := c.main.ChanSubscribe(nudgeSubject(incarnation), nudges)
	return nudges, func() { _ = subscription.Unsubscribe() }
}
