package results

import (
	"io"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/outputlimit"
	"github.com/sandq/sandq/internal/results/archive"
)

// suspendTimeout is how long a recorder that is suspended waits for NATS to take what it is sending.
const suspendTimeout = 2 * time.Second

// Suspended is all that a recorder has of an attempt that goes on in another process.
type Suspended struct {
	Attempt Attempt            `json:"attempt"`
	Limit   int64              `json:"limit"`
	Keep    api.Keep           `json:"keep"`
	Streams [2]suspendedStream `json:"streams"`
	Archive []byte             `json:"archive"`
}

type suspendedStream struct {
	Filter  outputlimit.Progress `json:"filter"`
	Start   []byte               `json:"start"`
	Pending []byte               `json:"pending"`
	Taken   int64                `json:"taken"`
}

// Suspend is called after the last write, in place of Close and Discard. It leaves the live copy.
func (r *Recorder) Suspend() (Suspended, error) {
	close(r.suspending)
	defer r.end()
	defer time.AfterFunc(suspendTimeout, r.end).Stop()
	<-r.done
	defer r.archive.Close()

	saved := Suspended{Attempt: r.attempt, Limit: r.limit, Keep: r.keep}
	for i, c := range r.streams {
		saved.Streams[i] = suspendedStream{Filter: c.filter.Progress(), Start: c.start, Pending: c.pending, Taken: c.taken}
	}
	content, _ := r.archive.Content()
	var err error
	saved.Archive, err = io.ReadAll(content)
	return saved, err
}

// Resume is Record for an attempt whose first recorder was suspended.
func (s *Store) Resume(saved Suspended, dir string) *Recorder {
	r := s.newRecorder(saved.Attempt, saved.Limit, saved.Keep, dir)
	r.archive, r.hasLiveCopy = archive.ResumeWriter(dir, saved.Archive), true
	for i, stream := range saved.Streams {
		c := &r.streams[i]
		c.filter.Resume(stream.Filter)
		c.start, c.pending, c.taken = stream.Start, stream.Pending, stream.Taken
	}
	r.written <- struct{}{}
	go r.send()
	return r
}
