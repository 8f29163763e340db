//go:build linux

package stdio

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/sandq/sandq/internal/runner"
)

// Suspended describes the pipes of a job that runs on without this process. They are its
// outputs, and then its stdin if that is still open.
type Suspended struct {
	Outputs   int  `json:"outputs"`
	OpenStdin bool `json:"open_stdin"`
	// Unfed is input that the job has yet to get.
	Unfed []byte `json:"unfed"`
}

// Suspend is Close for a job that runs on. It first passes this process's ends of the pipes to keep.
func (p *Pipes) Suspend(keep func(fds []int) error) (Suspended, error) {
	p.stopCopies()
	defer p.closeOwnEnds()
	files := slices.Clone(p.outputs)
	if p.input != nil {
		files = append(files, p.input)
	}
	var fds []int
	for _, file := range files {
		raw, err := file.SyscallConn()
		if err == nil { // unlike Fd, this does not make the pipe block
			err = raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
		}
		if err != nil {
			return Suspended{}, err
		}
	}
	return Suspended{Outputs: len(p.outputs), OpenStdin: p.input != nil, Unfed: p.unfed}, keep(fds)
}

// Resume is Open for pipes that were suspended. take returns each of them, by its place among those that keep got.
func Resume(saved Suspended, streams runner.Streams, take func(index int) (*os.File, error)) (*Pipes, error) {
	p := &Pipes{feed: streams.Feed, unfed: saved.Unfed}
	writers := []io.Writer{streams.Stdout, streams.Stderr}
	for index, w := range writers[:min(saved.Outputs, len(writers))] {
		pipe, err := take(index)
		if err != nil {
			return nil, errors.Join(err, p.Close())
		}
		p.ownEnds = append(p.ownEnds, pipe)
		p.copyOutput(pipe, w)
	}
	if p.feed == nil {
		return p, nil
	}
	if !saved.OpenStdin {
		return p, p.feed.Close()
	}
	pipe, err := take(saved.Outputs)
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.ownEnds = append(p.ownEnds, pipe)
	p.input = pipe
	p.copies.Go(p.copyFeed)
	return p, nil
}
