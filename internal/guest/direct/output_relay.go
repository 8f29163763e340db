//go:build linux

package direct

import (
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/wire"
)

// outputRelays put gVisor's own pipes between jobs and the worker's. Under gVisor a
// blocking write to a full pipe of the host returns a short count, as it never does
// on Linux. Node.js and unbuffered Python then lose the rest.
type outputRelays struct{ active sync.Map }

// insert returns fds with stdout and stderr replaced, and the new ones, which the caller must close.
func (o *outputRelays) insert(fds []int, merged bool) (replaced, opened []int, err error) {
	if len(fds) < launch.StdioCount {
		return nil, nil, errors.New("the request is incomplete")
	}
	replaced = slices.Clone(fds)
	replaced[1], err = o.start(fds[1])
	if err != nil {
		return nil, nil, err
	}
	if merged {
		replaced[2] = replaced[1]
		return replaced, []int{replaced[1]}, nil
	}
	replaced[2], err = o.start(fds[2])
	if err != nil {
		wire.CloseAll(replaced[1])
		return nil, nil, err
	}
	return replaced, []int{replaced[1], replaced[2]}, nil
}

// start returns a pipe that is copied to target until its last writer has gone.
func (o *outputRelays) start(target int) (int, error) {
	out, err := unix.FcntlInt(uintptr(target), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		wire.CloseAll(out)
		return -1, err
	}
	_ = unix.Fchmod(ends[0], 0o666)     // only programs that open /dev/stdout need that
	_ = unix.SetNonblock(ends[0], true) // fails only for a bad descriptor
	in := os.NewFile(uintptr(ends[0]), "relay")
	r := &outputRelay{out: os.NewFile(uintptr(out), "output")}
	r.in, _ = in.SyscallConn() // fails only for a nil file
	o.active.Store(r, nil)
	go func() {
		defer in.Close()
		defer r.out.Close()
		defer o.active.Delete(r)
		r.run()
	}()
	return ends[1], nil
}

// flush returns once the worker's pipes have all that was written before the call.
func (o *outputRelays) flush() {
	for r := range o.active.Range {
		r.(*outputRelay).flush()
	}
}

type outputRelay struct {
	in  syscall.RawConn
	out *os.File
	// mu is held from each read to the end of its write, which keeps the bytes in order.
	mu  sync.Mutex
	buf [64 << 10]byte
}

func (r *outputRelay) run() {
	_ = r.in.Read(func(fd uintptr) (done bool) {
		for {
			r.mu.Lock()
			n, err := r.copyOnce(int(fd))
			r.mu.Unlock()
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if !errors.Is(err, unix.EINTR) && (n == 0 || err != nil) {
				return true
			}
		}
	})
}

func (r *outputRelay) flush() {
	_ = r.in.Control(func(fd uintptr) { // it fails if the relay has ended, with all copied
		r.mu.Lock()
		defer r.mu.Unlock()
		held, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		for held > 0 {
			n, err := r.copyOnce(int(fd))
			if n == 0 || err != nil {
				return
			}
			held -= n
		}
	})
}

func (r *outputRelay) copyOnce(fd int) (int, error) {
	n, err := unix.Read(fd, r.buf[:])
	if n <= 0 {
		return 0, err
	}
	return r.out.Write(r.buf[:n])
}
