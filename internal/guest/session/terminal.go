//go:build linux

package session

import (
	"errors"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/wire"
)

// maxTerminalTail is more than a terminal holds, and bounds what is read of
// processes that outlive the run.
const maxTerminalTail = 256 << 10

// Terminals says how to open a pseudo-terminal in a cell.
type Terminals struct {
	// Multiplexer is the path of the ptmx device.
	Multiplexer string
	// MayOpenByName allows the process's side to be opened by its path, which is gVisor's only way.
	MayOpenByName bool
}

// terminal is the guest's side of a pseudo-terminal, joined to a run's pipes.
type terminal struct {
	master, in, out *os.File
	copies          sync.WaitGroup
}

// open runs on the cell thread, and also returns the process's side.
func (ts Terminals) open(size wire.Window, owner accounts.User, in, out int) (_ *terminal, peer int, err error) {
	master, err := unix.Open(ts.Multiplexer, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	t := &terminal{master: os.NewFile(uintptr(master), "terminal")}
	var inErr, outErr error
	t.in, inErr = dupAsFile(in)
	t.out, outErr = dupAsFile(out)
	if err := errors.Join(inErr, outErr, t.resize(size), unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); err != nil {
		t.close()
		return nil, 0, err
	}
	peer, err = ts.openPeer(master)
	if err != nil {
		t.close()
		return nil, 0, err
	}
	_ = unix.Fchown(peer, int(owner.UID), -1) // only programs that open it again need that
	t.copies.Go(func() { _, _ = io.Copy(t.master, t.in) })
	t.copies.Go(func() { _, _ = io.Copy(t.out, t.master) })
	return t, peer, nil
}

func (ts Terminals) openPeer(master int) (int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno == 0 {
		return int(peer), nil
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if !ts.MayOpenByName || err != nil {
		return 0, errno
	}
	return unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags|unix.O_NOFOLLOW, 0)
}

func (t *terminal) control(use func(fd int)) error {
	raw, err := t.master.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { use(int(fd)) })
}

func (t *terminal) resize(size wire.Window) (err error) {
	return errors.Join(t.control(func(fd int) {
		err = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	}), err)
}

// close passes on what has been printed, and hangs up.
func (t *terminal) close() {
	_ = t.in.Close()
	_ = t.master.SetDeadline(time.Now())
	t.copies.Wait()
	_ = t.control(func(fd int) {
		buf := make([]byte, 16<<10)
		for left := maxTerminalTail; left > 0; {
			n, _ := unix.Read(fd, buf)
			if n <= 0 {
				return
			}
			_, _ = t.out.Write(buf[:n])
			left -= n
		}
	})
	_ = errors.Join(t.master.Close(), t.out.Close())
}
