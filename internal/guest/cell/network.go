//go:build linux

package cell

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/wire"
)

// proxyBacklog is how many connections may wait for the proxy.
const proxyBacklog = 1024

// network is the network namespace of the cell thread. Making and freeing one
// costs more than all the rest of a cell, so the next cell gets the same one if
// it has no socket, has never seen or refused a packet, and has its entries as
// they were. A job has no capability with which to change anything else in it.
type network struct {
	// statFiles are open files of /proc/net, and initialStats is what they said at first.
	statFiles    []int
	initialStats []byte
	entries      netEntries
	buf          [16 << 10]byte
	// listener is the socket of the cell's proxy, or 0.
	listener int
}

// renew gives this thread, which must be outside any cell, a namespace without a trace of use.
func (n *network) renew() error {
	if n.listener != 0 {
		wire.CloseAll(n.listener)
		n.listener = 0
	}
	if n.untouched() {
		return nil
	}
	wire.CloseAll(n.statFiles...)
	n.statFiles = nil
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	if err := startLoopback(); err != nil {
		return fmt.Errorf("start the loopback interface: %w", err)
	}
	for _, name := range []string{"sockstat", "snmp", "snmp6", "ip6_flowlabel"} {
		fd, err := unix.Open("/proc/thread-self/net/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENOENT) && len(n.statFiles) >= 2 { // the host has no IPv6
			break
		}
		if err != nil {
			return fmt.Errorf("open the network's %s: %w", name, err)
		}
		n.statFiles = append(n.statFiles, fd)
	}
	initialStats, err := n.readStats()
	n.initialStats = bytes.Clone(initialStats)
	return errors.Join(err, n.entries.record())
}

func (n *network) untouched() bool {
	now, err := n.readStats()
	return err == nil && n.statFiles != nil && n.listener == 0 && bytes.Equal(now, n.initialStats) && n.entries.unchanged()
}

func (n *network) readStats() ([]byte, error) {
	size := 0
	for i, fd := range n.statFiles {
		got, err := unix.Pread(fd, n.buf[size:], 0)
		if err != nil {
			return nil, err
		}
		if i == 0 { // after its count of sockets, it has figures of the whole host
			got = bytes.IndexByte(n.buf[:got], '\n') + 1
		}
		size += got
	}
	return n.buf[:size], nil
}

// startLoopback gives the cell a localhost on which, as under Docker, any user
// may bind any port.
func startLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer wire.CloseAll(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return err
	}
	setting, err := unix.Open("/proc/sys/net/ipv4/ip_unprivileged_port_start", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer wire.CloseAll(setting)
	_, err = unix.Write(setting, []byte("0"))
	return err
}

// shareListener opens the cell's port for its proxy, unless it is open, and sends the
// listener on a socket. The guest keeps a copy, so a session's connections wait
// there while its worker restarts.
func (n *network) shareListener(port int, via []int) error {
	if n.listener == 0 {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return fmt.Errorf("make the proxy's socket: %w", err)
		}
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
		if err == nil {
			err = unix.Listen(fd, proxyBacklog)
		}
		if err != nil {
			wire.CloseAll(fd)
			return fmt.Errorf("listen for the proxy: %w", err)
		}
		n.listener = fd
	}
	if err := guest.SendFD(via, n.listener); err != nil {
		return fmt.Errorf("send the proxy's listener: %w", err)
	}
	return nil
}
