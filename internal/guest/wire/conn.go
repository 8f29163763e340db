//go:build linux

package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/codec"
)

const (
	// maxRequestBytes holds the longest argv, env and list of files.
	maxRequestBytes = 32 << 20
	// maxReplyBytes is small because a guest is not trusted.
	maxReplyBytes = 16 << 10
)

// Conn is one end of a connection. Its methods must not overlap, apart from
// a Read with a Write, SetDeadline and Close.
type Conn struct {
	socket *socket
	in     *bufio.Reader
}

func newConn(s *socket) *Conn { return &Conn{socket: s, in: bufio.NewReader(s)} }

// Send writes a request with copies of the descriptors.
func (c *Conn) Send(req Request, fds ...int) error {
	req.V, req.Descriptors = Version, len(fds)
	return c.writeFrame(req, fds)
}

// Receive reads a reply.
func (c *Conn) Receive() (Reply, error) {
	var reply Reply
	if err := readFrame(c.in, maxReplyBytes, &reply); err != nil {
		return Reply{}, err
	}
	return reply, codec.CheckVersion("the guest's reply", reply.V, Version)
}

// Next reads a request. The caller must close the descriptors.
func (c *Conn) Next() (Request, []int, error) {
	var req Request
	if err := readFrame(c.in, maxRequestBytes, &req); err != nil {
		return Request{}, nil, err
	}
	if err := codec.CheckVersion("the worker's request", req.V, Version); err != nil {
		return Request{}, nil, err
	}
	fds, err := c.socket.takeDescriptors(req.Descriptors)
	return req, fds, err
}

// Answer writes a reply.
func (c *Conn) Answer(reply Reply) error {
	reply.V = Version
	return c.writeFrame(reply, nil)
}

// Read reads the bytes that follow a request.
func (c *Conn) Read(p []byte) (int, error) { return c.in.Read(p) }

// Write writes the bytes that follow a request.
func (c *Conn) Write(p []byte) (int, error) { return c.socket.file.Write(p) }

// Quiet reports whether the other end has neither sent anything nor gone.
func (c *Conn) Quiet() (quiet bool) {
	_ = c.socket.raw.Control(func(fd uintptr) {
		events, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		quiet = events == 0 && err == nil
	})
	return quiet
}

// Await blocks its thread until there is something to read, or one of others has an event.
func (c *Conn) Await(others []unix.PollFd) (readable bool) {
	if c.in.Buffered() > 0 {
		return true
	}
	err := c.socket.raw.Control(func(fd uintptr) {
		all := append([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, others...)
		_, _ = unix.Poll(all, -1) // after a signal, the caller asks again
		readable = all[0].Revents != 0
		copy(others, all[1:])
	})
	return readable || err != nil
}

// CloseWrite ends those bytes.
func (c *Conn) CloseWrite() error {
	return c.socket.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
}

// SetDeadline bounds all reads and writes, including those under way.
func (c *Conn) SetDeadline(t time.Time) error { return c.socket.file.SetDeadline(t) }

// Close closes the connection and any descriptor that no request took.
func (c *Conn) Close() error { return c.socket.close() }

// A frame is a 4-byte big-endian length and that many bytes of msgpack.
func (c *Conn) writeFrame(message any, fds []int) error {
	body, err := codec.Marshal(message)
	if err != nil {
		return err
	}
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body)))
	return c.socket.write(append(frame, body...), fds)
}

func readFrame(r io.Reader, limit uint32, message any) error {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > limit {
		return fmt.Errorf("%w: a frame of %d bytes is above the limit of %d", codec.ErrMalformed, size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return codec.Unmarshal(body, message)
}
