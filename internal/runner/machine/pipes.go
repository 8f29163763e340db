//go:build linux

package machine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

const (
	pipeBufferBytes = 64 << 10
	// outputPipeBytes is the most that Linux gives by default. With it a program
	// seldom waits for a busy worker, as it never would for a file.
	outputPipeBytes = 1 << 20
)

var pipeBuffers = sync.Pool{New: func() any { return new([pipeBufferBytes]byte) }}

// pipes connect a job's streams straight to this process.
type pipes struct {
	// far are the job's ends: stdin, stdout and, unless merged, stderr.
	far    []int
	near   []*os.File
	copies sync.WaitGroup
	// feed is nil unless stdin is a pipe.
	feed io.ReadCloser
	// feedErr is a failure to read the job's input, as opposed to its refusal of it.
	feedErr error
	ended   atomic.Bool
}

// openPipes keeps a large stdin in dir.
func openPipes(streams runner.Streams, dir string) (*pipes, error) {
	p := &pipes{feed: streams.Feed}
	var err error
	if p.feed != nil {
		err = p.startFeed()
	} else {
		err = p.openStdin(streams, dir)
	}
	if err == nil {
		err = p.collect(streams.Stdout)
	}
	if err == nil && streams.Stderr != nil {
		err = p.collect(streams.Stderr)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the job's streams: %w", err), p.close())
	}
	return p, nil
}

// remote returns the job's stdin, stdout and stderr.
func (p *pipes) remote() []int { return []int{p.far[0], p.far[1], p.far[len(p.far)-1]} }

// merged reports whether stderr goes into stdout.
func (p *pipes) merged() bool { return len(p.far) == 2 }

// add makes a pipe and returns this process's end, which is the one at index near.
func (p *pipes) add(near int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	// The mode lets any user of the cell open /dev/stdout and its kin.
	if err := errors.Join(unix.Fchmod(ends[near], 0o666), unix.SetNonblock(ends[near], true)); err != nil {
		wire.CloseAll(ends[:]...)
		return nil, err
	}
	file := os.NewFile(uintptr(ends[near]), "pipe")
	p.near, p.far = append(p.near, file), append(p.far, ends[1-near])
	return file, nil
}

func (p *pipes) openStdin(streams runner.Streams, dir string) error {
	fd, err := stdinFile(streams.Stdin, streams.StdinBytes, dir)
	if err == nil {
		p.far = append(p.far, fd)
	}
	return err
}

func (p *pipes) startFeed() error {
	pipe, err := p.add(1)
	if err != nil {
		return err
	}
	p.copies.Go(func() {
		defer pipe.Close()
		buf := pipeBuffers.Get().(*[pipeBufferBytes]byte)
		defer pipeBuffers.Put(buf)
		for {
			n, err := p.feed.Read(buf[:])
			if _, refused := pipe.Write(buf[:n]); refused != nil || errors.Is(err, io.EOF) || p.ended.Load() {
				return
			}
			if err != nil {
				p.feedErr = fmt.Errorf("read the job's stdin: %w", err)
				return
			}
		}
	})
	return nil
}

func (p *pipes) collect(w io.Writer) error {
	pipe, err := p.add(0)
	if err != nil {
		return err
	}
	_, _ = unix.FcntlInt(uintptr(p.far[len(p.far)-1]), unix.F_SETPIPE_SZ, outputPipeBytes) // else the job only waits more often
	p.copies.Go(func() {
		buf := pipeBuffers.Get().(*[pipeBufferBytes]byte)
		defer pipeBuffers.Put(buf)
		for {
			n, err := pipe.Read(buf[:])
			if err != nil {
				break
			}
			_, _ = w.Write(buf[:n])
		}
		drain(pipe, w, buf[:])
	})
	return nil
}

// drain copies what the pipe holds now. It does not wait for the end of the
// stream, which a job can put off by leaving a descriptor inside a socket.
func drain(pipe *os.File, w io.Writer, buf []byte) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		held, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		for held > 0 {
			n, _ := unix.Read(int(fd), buf)
			if n <= 0 {
				return
			}
			_, _ = w.Write(buf[:n])
			held -= n
		}
	})
}

// close is called once the job's processes are gone. It returns when all that
// they wrote has been copied.
func (p *pipes) close() error { return p.handOver(nil) }

// handOver is close for a job whose other processes may live on. Unless keep is
// nil, it gets the output pipes that those still hold.
func (p *pipes) handOver(keep func(fds []int)) error {
	for _, pipe := range p.near {
		_ = pipe.SetDeadline(time.Now()) // fails only for stdin that is closed already
	}
	p.ended.Store(true)
	if p.feed != nil {
		_ = p.feed.Close()
	}
	p.copies.Wait()
	wire.CloseAll(p.far...)
	if keep != nil {
		if held := p.stillWritten(); held != nil {
			keep(held)
		}
	}
	for _, pipe := range p.near {
		_ = pipe.Close()
	}
	return p.feedErr
}

func (p *pipes) stillWritten() (fds []int) {
	outputs := p.near[len(p.near)-(len(p.far)-1):]
	for _, pipe := range outputs {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				state := []unix.PollFd{{Fd: int32(fd)}}
				if _, err := unix.Poll(state, 0); err != nil || state[0].Revents&unix.POLLHUP == 0 {
					fds = append(fds, int(fd))
				}
			})
		}
	}
	return fds
}
