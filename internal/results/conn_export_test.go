package results

import "net"

// LoseData makes a stream act as if NATS had dropped a frame of n bytes.
func LoseData(stream net.Conn, n uint64) {
	c := stream.(*conn)
	c.change(func() { c.ours.sent += n })
}
