// Package keepalive lets a test measure how long an HTTP server keeps an idle connection.
package keepalive

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// IdleTime returns how long an HTTP server keeps a connection after one request.
// The server runs on a simulated clock, so the test takes no time.
func IdleTime(t *testing.T, serve func(context.Context, net.Listener) error, path string) (idle time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		listener := &oneConnection{waiting: make(chan net.Conn, 1), address: far.LocalAddr()}
		listener.waiting <- far
		ctx, stop := context.WithCancel(t.Context())
		served := make(chan error, 1)
		go func() { served <- serve(ctx, listener) }()

		_, err := io.WriteString(near, "GET "+path+" HTTP/1.1\r\nHost: localhost\r\n\r\n")
		must(t, err)
		replies := bufio.NewReader(near)
		reply, err := http.ReadResponse(replies, nil)
		must(t, err)
		must(t, reply.Body.Close())
		answered := time.Now()
		_, err = io.Copy(io.Discard, replies)
		must(t, err)
		idle = time.Since(answered)
		stop()
		must(t, <-served)
	})
	return idle
}

type oneConnection struct {
	waiting chan net.Conn
	address net.Addr
	closing sync.Once
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if conn, open := <-l.waiting; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error {
	l.closing.Do(func() { close(l.waiting) })
	return nil
}

func (l *oneConnection) Addr() net.Addr { return l.address }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
