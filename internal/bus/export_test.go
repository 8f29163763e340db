package bus

import "net"

// LoseData makes a stream act as if NATS had dropped a frame of n bytes.
func LoseData(stream net.Conn, n uint64) {
	s := stream.(*byteStream)
	s.change(func() { s.ours.sent += n })
}
