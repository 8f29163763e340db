//go:build linux

// Package stdio connects a job's standard streams to this process. The job gets descriptors, so its
// output does not pass through the guest and outlives any connection to it.
package stdio

import (
	"bytes"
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

// Pipes connect a job's streams straight to this process.
type Pipes struct {
	// jobEnds are stdin, stdout and, unless it is merged, stderr.
	jobEnds []int
	// ownEnds are this process's ends of the pipes, and outputs those of them that it reads.
	ownEnds, outputs []*os.File
	copies           sync.WaitGroup
	// feed is nil unless stdin is a pipe.
	feed io.ReadCloser
	// feedErr is a failure to read the job's input, as opposed to its refusal of it.
	feedErr error
	ended   atomic.Bool
	// input is the pipe for the feed, until that has ended. unfed is what was read of the feed, and did not get in.
	input *os.File
	unfed []byte
}

// Open starts to copy the streams. A large stdin is kept in dir. The result needs a Close or a HandOver.
func Open(streams runner.Streams, dir string) (*Pipes, error) {
	p := &Pipes{feed: streams.Feed}
	var err error
	switch {
	case streams.Peer != nil:
		err = errors.Join(p.borrow(streams.Peer.Stdin), p.borrow(streams.Peer.Stdout))
	case p.feed != nil:
		err = p.startFeed()
	default:
		err = p.openStdin(streams, dir)
	}
	if err == nil && streams.Peer == nil {
		err = p.collect(streams.Stdout)
	}
	if err == nil && streams.Stderr != nil {
		err = p.collect(streams.Stderr)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the job's streams: %w", err), p.Close())
	}
	return p, nil
}

// JobFDs returns the job's stdin, stdout and stderr.
func (p *Pipes) JobFDs() []int { return []int{p.jobEnds[0], p.jobEnds[1], p.jobEnds[len(p.jobEnds)-1]} }

// Merged reports whether stderr goes into stdout.
func (p *Pipes) Merged() bool { return len(p.jobEnds) == 2 }

// add makes a pipe and returns this process's end, which is the one at ownIndex.
func (p *Pipes) add(ownIndex int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	// The mode lets any user of the cell open /dev/stdout and the like.
	if err := errors.Join(unix.Fchmod(ends[ownIndex], 0o666), unix.SetNonblock(ends[ownIndex], true)); err != nil {
		wire.CloseAll(ends[:]...)
		return nil, err
	}
	file := os.NewFile(uintptr(ends[ownIndex]), "pipe")
	p.ownEnds = append(p.ownEnds, file)
	p.jobEnds = append(p.jobEnds, ends[1-ownIndex])
	return file, nil
}

// borrow gives the job a copy of a descriptor that stays its caller's.
func (p *Pipes) borrow(file *os.File) error {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		p.jobEnds = append(p.jobEnds, fd)
	}
	return err
}

func (p *Pipes) openStdin(streams runner.Streams, dir string) error {
	fd, err := stdinFile(streams.Stdin, streams.StdinBytes, dir)
	if err == nil {
		p.jobEnds = append(p.jobEnds, fd)
	}
	return err
}

func (p *Pipes) startFeed() (err error) {
	p.input, err = p.add(1)
	if err == nil {
		p.copies.Go(p.copyFeed)
	}
	return err
}

// copyFeed closes the job's stdin after the feed's last byte, unless the pipes are closed or suspended first.
func (p *Pipes) copyFeed() {
	buf := pipeBuffers.Get().(*[pipeBufferBytes]byte)
	defer pipeBuffers.Put(buf)
	for data, readErr := p.unfed, error(nil); ; {
		written, refused := p.input.Write(data)
		if p.ended.Load() {
			p.unfed = bytes.Clone(data[written:])
			return
		}
		if refused != nil || readErr != nil {
			if readErr != nil && !errors.Is(readErr, io.EOF) {
				p.feedErr = fmt.Errorf("read the job's stdin: %w", readErr)
			}
			_ = p.input.Close()
			p.input = nil
			return
		}
		var n int
		n, readErr = p.feed.Read(buf[:])
		data = buf[:n]
	}
}

func (p *Pipes) collect(w io.Writer) error {
	pipe, err := p.add(0)
	if err != nil {
		return err
	}
	_, _ = unix.FcntlInt(uintptr(p.jobEnds[len(p.jobEnds)-1]), unix.F_SETPIPE_SZ, outputPipeBytes) // else the job only waits more often
	p.copyOutput(pipe, w)
	return nil
}

func (p *Pipes) copyOutput(pipe *os.File, w io.Writer) {
	p.outputs = append(p.outputs, pipe)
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

// Close is called once the job's processes are gone. It returns when all that
// they wrote has been copied.
func (p *Pipes) Close() error { return p.HandOver(nil) }

// HandOver is Close for a job whose other processes may live on. Unless keep is
// nil, it gets the output pipes that those still hold.
func (p *Pipes) HandOver(keep func(fds []int)) error {
	p.stopCopies()
	defer p.closeOwnEnds()
	if keep != nil {
		if held := p.openOutputs(); held != nil {
			keep(held)
		}
	}
	return p.feedErr
}

func (p *Pipes) stopCopies() {
	p.ended.Store(true)
	for _, pipe := range p.ownEnds {
		_ = pipe.SetDeadline(time.Now()) // fails only for stdin that is closed already
	}
	if p.feed != nil {
		_ = p.feed.Close()
	}
	p.copies.Wait()
	wire.CloseAll(p.jobEnds...)
}

func (p *Pipes) closeOwnEnds() {
	for _, pipe := range p.ownEnds {
		_ = pipe.Close()
	}
}

// openOutputs returns the output pipes that some process can still write to.
func (p *Pipes) openOutputs() (fds []int) {
	for _, pipe := range p.outputs {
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
