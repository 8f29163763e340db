//go:build linux

package wire

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxDescriptors bounds the descriptors of one request.
const maxDescriptors = 16

// backlogPatience is how long Dial waits for a guest that has too many connections to accept.
const backlogPatience = 10 * time.Second

// socket is a Unix stream socket. It does without package net, which would make
// the guest a dynamically linked program.
type socket struct {
	file *os.File
	raw  syscall.RawConn
	// control is nil on the worker's side, so the kernel discards any
	// descriptor that a guest sends.
	control []byte

	mu       sync.Mutex
	received []int
}

func newSocket(fd int, control []byte) (*socket, error) {
	file := os.NewFile(uintptr(fd), "guest socket")
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &socket{file: file, raw: raw, control: control}, nil
}

// Dial connects to the guest that listens at path. It follows no link there,
// since the guest can write to that folder.
func Dial(path string) (*Conn, error) {
	target, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the guest's socket: %w", err)
	}
	defer CloseAll(target)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	address := &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(target)}
	err = unix.Connect(fd, address)
	for deadline := time.Now().Add(backlogPatience); errors.Is(err, unix.EAGAIN) && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
		err = unix.Connect(fd, address)
	}
	if err != nil {
		CloseAll(fd)
		return nil, fmt.Errorf("connect to the guest: %w", err)
	}
	s, err := newSocket(fd, nil)
	if err != nil {
		return nil, err
	}
	return newConn(s), nil
}

// Listener is the guest's listening socket.
type Listener struct{ socket *socket }

// Listen creates a socket at path.
func Listen(path string) (*Listener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err == nil {
		err = unix.Listen(fd, 128)
	}
	if err != nil {
		CloseAll(fd)
		return nil, fmt.Errorf("listen at %s: %w", path, err)
	}
	s, err := newSocket(fd, nil)
	return &Listener{socket: s}, err
}

// Accept waits for the next connection.
func (l *Listener) Accept() (*Conn, error) {
	var accepted int
	err := await(l.socket.raw.Read, func(fd int) (err error) {
		accepted, _, err = unix.Accept4(fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return err
	})
	if err != nil {
		return nil, err
	}
	s, err := newSocket(accepted, make([]byte, unix.CmsgSpace(4*maxDescriptors)))
	if err != nil {
		return nil, err
	}
	return newConn(s), nil
}

// Close stops listening.
func (l *Listener) Close() error { return l.socket.close() }

// await repeats a non-blocking call until the socket is ready for it.
func await(poll func(func(uintptr) bool) error, call func(fd int) error) error {
	var callErr error
	pollErr := poll(func(fd uintptr) bool {
		for callErr = call(int(fd)); errors.Is(callErr, unix.EINTR); {
			callErr = call(int(fd))
		}
		return !errors.Is(callErr, unix.EAGAIN)
	})
	if pollErr != nil {
		return pollErr
	}
	return callErr
}

func (s *socket) Read(p []byte) (int, error) {
	var n, controlBytes int
	err := await(s.raw.Read, func(fd int) (err error) {
		n, controlBytes, _, _, err = unix.Recvmsg(fd, p, s.control, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return 0, err
	}
	if controlBytes > 0 {
		if err := s.keepDescriptors(s.control[:controlBytes]); err != nil {
			return 0, err
		}
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (s *socket) keepDescriptors(control []byte) error {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range messages {
		fds, err := unix.ParseUnixRights(&messages[i])
		if err != nil {
			return err
		}
		s.received = append(s.received, fds...)
	}
	return nil
}

func (s *socket) takeDescriptors(n int) ([]int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n < 0 || n > len(s.received) {
		return nil, fmt.Errorf("the request names %d descriptors, and %d arrived", n, len(s.received))
	}
	fds := s.received[:n:n]
	s.received = s.received[n:]
	return fds, nil
}

func (s *socket) write(p []byte, fds []int) error {
	if len(fds) > 0 {
		var n int
		err := await(s.raw.Write, func(fd int) (err error) {
			n, err = unix.SendmsgN(fd, p, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
			return err
		})
		if err != nil || n == len(p) {
			return err
		}
		p = p[n:]
	}
	_, err := s.file.Write(p)
	return err
}

func (s *socket) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	CloseAll(s.received...)
	s.received = nil
	return s.file.Close()
}

// CloseAll closes descriptors that have no buffered data, so cannot fail to any effect.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
