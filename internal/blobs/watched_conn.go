package blobs

import (
	"context"
	"net"
	"time"
)

// watchedConn fails once its peer has been silent for callTimeout. A request's own deadline could not
// tell a store that hangs from a large object.
type watchedConn struct{ net.Conn }

func dialWatched(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: callTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn}, nil
}

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(callTimeout))
	return c.Conn.Read(p)
}

// Write also renews the deadline of the read that is waiting for the reply.
func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(callTimeout))
	return c.Conn.Write(p)
}
