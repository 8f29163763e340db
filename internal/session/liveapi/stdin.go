//go:build linux

package liveapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/workerrpc"
)

// stdin is a pipe whose writers can give up.
type stdin struct {
	chunks chan []byte
	rest   []byte
	// feeding has one slot, which keeps the bodies of two calls apart.
	feeding chan struct{}
	open    context.Context
	close   context.CancelFunc
}

func newStdin(life context.Context) *stdin {
	s := &stdin{chunks: make(chan []byte), feeding: make(chan struct{}, 1)}
	s.open, s.close = context.WithCancel(life)
	return s
}

func (s *stdin) Read(p []byte) (int, error) {
	if len(s.rest) == 0 {
		select {
		case s.rest = <-s.chunks:
		case <-s.open.Done():
			return 0, io.EOF
		}
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

func (s *stdin) Close() error {
	s.close()
	return nil
}

// feed passes on all of source, as fast as the process reads.
func (s *stdin) feed(ctx context.Context, source io.Reader) (fed int64, err error) {
	buffer := make([]byte, 32<<10)
	for s.open.Err() == nil {
		n, err := source.Read(buffer)
		if n > 0 {
			select {
			case s.chunks <- bytes.Clone(buffer[:n]):
				fed += int64(n)
			case <-s.open.Done():
				return fed, io.ErrClosedPipe
			case <-ctx.Done():
				return fed, ctx.Err()
			}
		}
		if errors.Is(err, io.EOF) {
			return fed, nil
		}
		if err != nil {
			return fed, err
		}
	}
	return fed, io.ErrClosedPipe
}

func (j *Job) serveStdin(w http.ResponseWriter, r *workerrpc.Request) (err error) {
	var fed api.Fed
	if text := r.URL.Query().Get("close"); text != "" {
		fed.Closed, err = strconv.ParseBool(text)
		if err != nil {
			return api.Invalid("close", "is %s", api.Quote(text)).Suggest("Use true or false.")
		}
	}
	if j.screen != nil && r.Policy.NoTerminal {
		refusal := api.NewError(api.CodeCapabilityDenied, "the job has a terminal, and its template no longer has that capability")
		refusal.Details.Capability = api.CapabilityTerminal
		return refusal
	}
	if fed.Closed && j.screen != nil {
		return api.Invalid("close", "is set, but the job has a terminal").Suggest("Send Ctrl-D, the byte 4, instead.")
	}
	select {
	case j.stdin.feeding <- struct{}{}:
		defer func() { <-j.stdin.feeding }()
	case <-r.Context().Done():
		return r.Context().Err()
	}
	interrupted := make(chan struct{})
	keep := context.AfterFunc(j.stdin.open, func() {
		interruptRead(w)
		close(interrupted)
	})
	fed.Bytes, err = j.stdin.feed(r.Context(), r.Body)
	if !keep() {
		<-interrupted
		w.Header().Set("Connection", "close")
	}
	switch {
	case err != nil && j.life.Err() != nil:
		return api.NewError(api.CodeJobNotRunning, "the job has ended, after %d bytes of this call", fed.Bytes)
	case err != nil && j.stdin.open.Err() != nil:
		return api.NewError(api.CodeStdinClosed, "the job's stdin is closed, after %d bytes of this call", fed.Bytes)
	case err != nil:
		return err // a body that broke off does not close stdin
	case fed.Closed:
		j.stdin.close()
	}
	workerrpc.Reply(w, fed)
	return nil
}
