//go:build linux

package guestclient

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Listen returns a listener on a port of the present cell's loopback interface.
func (c *Conn) Listen(ctx context.Context, port int) (net.Listener, error) {
	file, err := c.callForFile(ctx, wire.Request{Listen: port}, "the proxy's listener")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if !isTCPListener(file) { // the guest is not trusted
		return nil, errors.New("get the proxy's listener from the guest: it is not one TCP listener")
	}
	return net.FileListener(file)
}

func isTCPListener(file *os.File) (ok bool) {
	raw, err := file.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		has := func(option, want int) bool {
			got, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, option)
			return err == nil && got == want
		}
		ok = has(unix.SO_PROTOCOL, unix.IPPROTO_TCP) && has(unix.SO_ACCEPTCONN, 1)
	})
	return ok
}

// MountNamespace returns the mount namespace of the guest's sandbox. This process may be in another PID
// namespace than the guest, and so cannot always find that in /proc.
func (c *Conn) MountNamespace(ctx context.Context) (*os.File, error) {
	return c.callForFile(ctx, wire.Request{MountNamespace: true}, "the mount namespace")
}

// KeptPipe returns a pipe that the guest has held for a session's job.
func (p *Pool) KeptPipe(ctx context.Context, which wire.KeptPipe) (*os.File, error) {
	conn := p.Get()
	defer p.Put(conn)
	file, err := conn.callForFile(ctx, wire.Request{Session: &wire.SessionCall{Return: &which}}, "a job's pipe")
	if err != nil {
		return nil, err
	}
	// The guest is not trusted. Only a file that does not block has deadlines.
	if info, err := file.Stat(); err != nil || info.Mode().Type() != fs.ModeNamedPipe || file.SetDeadline(time.Time{}) != nil {
		return nil, errors.Join(errors.New("the guest sent something other than the job's pipe"), file.Close())
	}
	return file, nil
}

// callForFile makes a request that the guest answers with one descriptor. That comes on a socket of its
// own, because connections to the guest accept none.
func (c *Conn) callForFile(ctx context.Context, req wire.Request, name string) (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer wire.CloseAll(pair[:]...)
	if _, err := c.Call(ctx, req, pair[1]); err != nil {
		return nil, err
	}
	fd, err := receiveFD(pair[0])
	if err != nil {
		return nil, fmt.Errorf("get %s from the guest: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func receiveFD(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 1 {
		wire.CloseAll(fds...)
		return 0, errors.New("it did not send exactly one descriptor")
	}
	return fds[0], nil
}
