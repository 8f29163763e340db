//go:build linux

package cells

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// gate is the start gate. It holds a job's process just before its exec, so that the process is made
// while its permit is on the way. Nothing of the job has run until then.
type gate struct {
	// fd is an eventfd that the process reads.
	fd      int
	decided chan struct{}
	refusal error
}

func newGate() (*gate, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	return &gate{fd: fd, decided: make(chan struct{})}, err
}

// decide waits for the permit, which may be nil, and opens the gate unless that is refused.
func (g *gate) decide(permit func() error) error {
	defer close(g.decided)
	if permit != nil {
		g.refusal = permit()
	}
	if g.refusal == nil {
		_, g.refusal = unix.Write(g.fd, []byte{1, 7: 0})
	}
	return g.refusal
}

func (g *gate) close() { wire.CloseAll(g.fd) }

// guard returns streams that get nothing unless the gate opens. Before that, only
// the guest can write, to say that the command cannot run.
func (g *gate) guard(streams runner.Streams) runner.Streams {
	streams.Stdout = gatedWriter{g, streams.Stdout}
	if streams.Stderr != nil {
		streams.Stderr = gatedWriter{g, streams.Stderr}
	}
	return streams
}

type gatedWriter struct {
	gate *gate
	to   io.Writer
}

func (w gatedWriter) Write(p []byte) (int, error) {
	<-w.gate.decided
	if w.gate.refusal == nil {
		return w.to.Write(p)
	}
	return len(p), nil
}
