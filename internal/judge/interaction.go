//go:build linux

package judge

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// side is the program or the interactor, while the two talk.
type side struct {
	peer runner.Peer
	stop context.CancelFunc

	// These are set when it has ended.
	ruled ruling
	err   error
}

// judgeInteraction connects the staged program to the interactor. The side that fails first decides the case.
// The worker holds the pipes too, so neither side sees the other's end before the worker has.
func (c *caseRun) judgeInteraction(ctx context.Context) (ruling, error) {
	limits := c.judges.interactor.limits()
	limits.TimeoutS += c.limits.TimeoutS
	if err := c.judges.interactor.stageCase(ctx, c.spec, limits); err != nil {
		return ruling{}, err
	}
	var program, interactor side
	defer program.close()
	defer interactor.close()
	if err := errors.Join(connect(&program, &interactor), connect(&interactor, &program)); err != nil {
		return ruling{}, err
	}

	started, ended := time.Now(), make(chan *side)
	program.start(ctx, ended, func(ctx context.Context) (ruling, error) {
		streams := c.output.streams()
		streams.Peer = &program.peer
		return c.run(ctx, streams, 0)
	})
	interactor.start(ctx, ended, func(ctx context.Context) (ruling, error) {
		return c.judges.interactor.run(ctx, runner.Streams{Peer: &interactor.peer})
	})
	first := <-ended
	// After the program's timeout, wait to see whether the interactor hangs.
	if first.err != nil || !first.canStillScore() && first.ruled.verdict != api.VerdictTimeLimit {
		program.stop()
		interactor.stop()
	}
	stopDraining := first.hangUp()
	<-ended
	stopDraining()
	c.judges.time += max(time.Since(started)-c.outcome.Wall, 0)

	if err := errors.Join(program.err, interactor.err); err != nil || ctx.Err() != nil {
		return ruling{}, err
	}
	c.outcome = killedByJudge(c.outcome)
	interactorHung := interactor.ruled.final
	switch {
	case interactorHung, first == &interactor && !interactor.canStillScore():
		return interactor.ruled, nil
	case program.ruled != accepted:
		return program.ruled, nil
	case c.judges.checker == nil || interactor.ruled.verdict != api.VerdictAccepted:
		return interactor.ruled, nil
	}
	return c.checkInteractorOutput(ctx)
}

// checkInteractorOutput gives the checker the file that a testlib interactor has written.
func (c *caseRun) checkInteractorOutput(ctx context.Context) (ruling, error) {
	written, err := c.judges.emptySpool()
	if err != nil {
		return ruling{}, err
	}
	readCtx, cancel := uninterrupted(ctx)
	defer cancel()
	_, err = c.judges.interactor.sandbox.Files().ReadFile(readCtx, outputPath, c.floodBytes(), written)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		if refusal.Code != api.CodeFileNotFound {
			return rule(api.VerdictCheckerError, "the interactor's output cannot be read: %s", refusal.Message), nil
		}
		err = nil
	}
	if err := errors.Join(err, written.err); err != nil {
		return ruling{}, err
	}
	return c.judges.check(ctx, c.spec, written.content())
}

// connect makes a pipe from one side to the other.
func connect(from, to *side) error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	to.peer.Stdin, from.peer.Stdout = os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe")
	// The mode lets any user of a cell open /dev/stdin and /dev/stdout.
	return to.peer.Stdin.Chmod(0o666)
}

func (s *side) start(ctx context.Context, ended chan<- *side, run func(context.Context) (ruling, error)) {
	ctx, s.stop = context.WithCancel(ctx)
	go func() {
		s.ruled, s.err = run(ctx)
		ended <- s
	}()
}

// canStillScore reports whether the case can still get a score, now that this side has ended.
func (s *side) canStillScore() bool {
	return s.ruled.verdict == api.VerdictAccepted || s.ruled.score > 0
}

// hangUp lets the other side read to the end of its input. What that side still writes is dropped,
// so that it neither blocks nor gets SIGPIPE.
func (s *side) hangUp() (stopDraining func()) {
	_ = s.peer.Stdout.Close()
	fd, err := unix.FcntlInt(s.peer.Stdin.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	_ = unix.SetNonblock(fd, true) // which lets Close end a Read. It fails only for a bad descriptor
	unread := os.NewFile(uintptr(fd), "pipe")
	var draining sync.WaitGroup
	draining.Go(func() { _, _ = io.Copy(io.Discard, unread) })
	return func() {
		_ = unread.Close()
		draining.Wait()
	}
}

func (s *side) close() {
	if s.stop != nil {
		s.stop()
	}
	_ = s.peer.Stdin.Close()
	_ = s.peer.Stdout.Close()
}
