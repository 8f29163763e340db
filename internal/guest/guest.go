//go:build linux

// Package guest has what both kinds of guest share in answering a worker: the connections, and the one
// thread on which they start processes.
//
// A guest is the program that runs inside a sandbox. That of package cell makes a fresh cell for each
// job. That of package direct makes none, and starts jobs right where it runs itself. Package wire has
// the protocol of both.
package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Request is a worker's request, with its connection and its descriptors.
type Request struct {
	wire.Request
	Conn *wire.Conn
	FDs  []int
}

// RedirectLog sends stderr, and so any panic, to a file in dir, where the worker can read it.
func RedirectLog(dir string) error {
	fd, err := unix.Open(path.Join(dir, wire.LogName), unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("open the log: %w", err)
	}
	defer wire.CloseAll(fd)
	return unix.Dup3(fd, 2, 0)
}

// Accept calls serve on a new goroutine for each connection, with the result of Next. It returns only
// when the listener fails.
func Accept(listener *wire.Listener, serve func(*Request)) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return fmt.Errorf("accept: %w", err)
		}
		go func() { serve(Next(conn)) }()
	}
}

// Next reads a request. If the connection has no more, it closes it and returns nil.
func Next(conn *wire.Conn) *Request {
	req, fds, err := conn.Next()
	if err == nil {
		return &Request{Request: req, Conn: conn, FDs: fds}
	}
	if !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, "read a request:", err)
	}
	_ = conn.Close()
	return nil
}

// Answer closes the request's descriptors and sends its reply. An error that is not a *wire.Refusal
// becomes the reply's fault. If the connection has broken, Answer closes it and returns false.
func (r *Request) Answer(reply wire.Reply, err error) bool {
	wire.CloseAll(r.FDs...)
	if err != nil && !errors.As(err, &reply.Refusal) {
		reply.Fault = err.Error()
	}
	if r.Conn.Answer(reply) != nil {
		_ = r.Conn.Close()
		return false
	}
	return true
}

// ServeFiles answers a file call whose work serve does with the call's two bodies. Whatever serve
// leaves of them, the connection is then ready for the reply.
func (r *Request) ServeFiles(serve func(in io.Reader, out wire.BodyWriter) (wire.Reply, error)) (wire.Reply, error) {
	in, out := r.Conn.ReadBody(), r.Conn.WriteBody()
	reply, err := serve(in, out)
	// The end of the answer tells the worker to send no more. If the connection has broken, the reply fails too.
	_ = out.Close()
	_, _ = io.Copy(io.Discard, in)
	return reply, err
}

// fileThreads bounds the threads of file calls, well below the guest's limit of processes.
var fileThreads = make(chan struct{}, 64)

// OnDisposableThread runs the work of a file call on a thread that ends with it, so that the work may
// change the thread's root and user. If there are too many such threads, it waits for one to end.
func OnDisposableThread(work func() error) error {
	fileThreads <- struct{}{}
	defer func() { <-fileThreads }()
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		done <- work()
	}()
	return <-done
}

// SendFD sends a descriptor to the worker, on the one socket that its request carried.
func SendFD(via []int, fd int) error {
	if len(via) != 1 {
		return errors.New("the request has no socket to send a descriptor on")
	}
	return unix.Sendmsg(via[0], []byte{0}, unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}
