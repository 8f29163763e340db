//go:build linux

package session

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/wire"
)

// ServeDial answers a Dial, and then joins the connection to the port's until both have ended. It closes conn.
func ServeDial(thread *guest.CellThread, conn *wire.Conn, port int) {
	defer conn.Close()
	server := dial(thread, unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	if server == nil {
		server = dial(thread, unix.AF_INET6, &unix.SockaddrInet6{Addr: [16]byte{15: 1}, Port: port})
	}
	defer server.Close()
	if conn.Answer(wire.Reply{Done: server != nil}) != nil || server == nil {
		return
	}
	var inward sync.WaitGroup
	inward.Go(func() {
		_, _ = io.Copy(server, conn)
		if raw, err := server.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
		}
	})
	if _, err := io.Copy(conn, server); err != nil {
		_ = conn.Close()
	}
	_ = conn.CloseWrite()
	inward.Wait()
}

// dial returns nil if nothing in the cell takes the connection.
func dial(thread *guest.CellThread, family int, address unix.Sockaddr) *os.File {
	var fd int
	err := thread.Do(func() (err error) {
		fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_SYNCNT, 3) // bounds the wait for a server that accepts nothing
	if err := unix.Connect(fd, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		wire.CloseAll(fd)
		return nil
	}
	socket := os.NewFile(uintptr(fd), "port")
	connected := false
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Write(func(uintptr) bool {
			failure, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
			_, err := unix.Getpeername(fd)
			connected = err == nil
			return connected || failure != 0
		})
	}
	if !connected {
		_ = socket.Close()
		return nil
	}
	return socket
}
