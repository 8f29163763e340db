//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Listen returns a listener on a port of the present cell's loopback. The caller
// must close it before the next cell is made.
func (s *Sandbox) Listen(ctx context.Context, port int) (net.Listener, error) {
	return s.link.listen(ctx, port)
}

// Listen returns a listener on a port of the session's loopback. Every call gets
// the same socket, which stays open for as long as the session.
func (s *Session) Listen(ctx context.Context, port int) (net.Listener, error) {
	l, done := s.link()
	defer done()
	return l.listen(ctx, port)
}

// listen takes the descriptor on a socket of its own, because the guest's
// connections accept none.
func (l *link) listen(ctx context.Context, port int) (net.Listener, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer wire.CloseAll(pair[:]...)
	if _, err := l.call(ctx, wire.Request{Listen: port}, pair[1]); err != nil {
		return nil, err
	}
	fd, err := receiveListener(pair[0])
	if err != nil {
		return nil, fmt.Errorf("get the proxy's listener from the guest: %w", err)
	}
	file := os.NewFile(uintptr(fd), "proxy")
	defer file.Close()
	return net.FileListener(file)
}

// receiveListener trusts nothing about what was sent.
func receiveListener(from int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(from, make([]byte, 1), control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	has := func(option, want int) bool {
		got, err := unix.GetsockoptInt(fds[0], unix.SOL_SOCKET, option)
		return err == nil && got == want
	}
	if len(fds) != 1 || !has(unix.SO_PROTOCOL, unix.IPPROTO_TCP) || !has(unix.SO_ACCEPTCONN, 1) {
		wire.CloseAll(fds...)
		return 0, errors.New("it is not one TCP listener")
	}
	return fds[0], nil
}
