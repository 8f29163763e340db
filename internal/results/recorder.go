package results

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/results/archive"
	"github.com/sandq/sandq/internal/retry"
)

const (
	// MaxChunkBytes is the most output that one message has.
	MaxChunkBytes = archive.MaxPieceBytes
	// MaxMessageOutput is how much of each stream a result message carries.
	MaxMessageOutput = 256 << 10

	// Writes are gathered for a moment, and for longer as a job keeps writing.
	firstGather = 20 * time.Millisecond
	lastGather  = 200 * time.Millisecond

	retryPause = 200 * time.Millisecond
)

// Attempt names one start of a job.
type Attempt struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	Number int    `json:"number"`
	// Token is that of the worker's hold. It names the live output.
	Token string `json:"token"`
}

// Recorder takes an attempt's output, up to the limit. In the background it compresses that into an
// archive, and publishes it. While the attempt runs, it also keeps a copy in JetStream for those who
// follow the job. A program never waits for NATS: what is unsent stays in memory.
type Recorder struct {
	bus     *bus.Conn
	log     *slog.Logger
	attempt Attempt
	limit   int64
	keep    api.Keep
	written chan struct{}
	done    chan struct{}
	// suspending is closed to stop the background before it has sent all.
	suspending chan struct{}
	// running ends with the attempt.
	running context.Context
	end     context.CancelFunc

	// These belong to the background until done is closed.
	archive *archive.Writer
	// hasLiveCopy says that JetStream may have some of the output, and liveCopyFull that it takes no more.
	hasLiveCopy, liveCopyFull bool

	mu      sync.Mutex
	streams [2]capture
}

// Recorded is what was kept of one stream.
type Recorded struct {
	Bytes     int64
	Truncated bool
	// Start is the first MaxMessageOutput bytes.
	Start []byte
}

// Recording is what was kept of an attempt's output.
type Recording struct {
	Stdout, Stderr Recorded
	// Archive has all of both streams. It lasts until the recorder's Discard.
	Archive *archive.Writer
}

// Record starts a recorder, which needs a Close and then a Discard. A large archive goes to a file in dir.
func (s *Store) Record(attempt Attempt, limit int64, keep api.Keep, dir string) *Recorder {
	r := s.newRecorder(attempt, limit, keep, dir)
	go r.send()
	return r
}

func (s *Store) newRecorder(attempt Attempt, limit int64, keep api.Keep, dir string) *Recorder {
	r := &Recorder{
		bus: s.bus, log: s.log, attempt: attempt, limit: limit, keep: keep, archive: archive.NewWriter(dir),
		written: make(chan struct{}, 1), done: make(chan struct{}), suspending: make(chan struct{}),
		streams: [2]capture{newCapture(api.Stdout, limit, keep), newCapture(api.Stderr, limit, keep)},
	}
	r.running, r.end = context.WithCancel(context.Background())
	return r
}

// Stdout returns a writer that neither blocks nor fails.
func (r *Recorder) Stdout() io.Writer { return streamWriter{r, &r.streams[0]} }

// Stderr returns a writer that neither blocks nor fails.
func (r *Recorder) Stderr() io.Writer { return streamWriter{r, &r.streams[1]} }

type streamWriter struct {
	recorder *Recorder
	capture  *capture
}

func (w streamWriter) Write(p []byte) (int, error) {
	w.recorder.mu.Lock()
	w.capture.write(p)
	w.recorder.mu.Unlock()
	select {
	case w.recorder.written <- struct{}{}:
	default:
	}
	return len(p), nil
}

// Close is called after the last write.
func (r *Recorder) Close() Recording {
	r.mu.Lock()
	r.streams[0].end()
	r.streams[1].end()
	r.end()
	r.mu.Unlock()
	<-r.done
	recorded := func(c *capture) Recorded {
		return Recorded{Bytes: c.kept(), Truncated: c.filter.Truncated(), Start: c.start}
	}
	return Recording{Stdout: recorded(&r.streams[0]), Stderr: recorded(&r.streams[1]), Archive: r.archive}
}

// Discard frees the archive and the live copy. A copy that it fails to delete expires by its age.
func (r *Recorder) Discard(ctx context.Context) {
	r.archive.Close()
	if r.hasLiveCopy {
		_ = r.bus.JetStream.Purge(ctx, bus.OutputStream, liveSubject(r.attempt.Token))
	}
}

func (r *Recorder) send() {
	defer close(r.done)
	for gather := firstGather; ; gather = min(gather+time.Millisecond, lastGather) {
		select {
		case <-r.suspending:
			return
		case <-r.running.Done():
		case <-r.written:
			retry.Sleep(r.running, gather)
		}
		ended := r.running.Err() != nil
		for full := true; full; {
			full = r.sendChunk(&r.streams[0], archive.Stdout, ended)
			full = r.sendChunk(&r.streams[1], archive.Stderr, ended) || full
		}
		if ended {
			return
		}
	}
}

// sendChunk reports whether the stream had more than one chunk waiting. It adds to the
// live copy before it publishes, so whoever is woken by a chunk can replay it.
func (r *Recorder) sendChunk(c *capture, kind archive.Kind, ended bool) (more bool) {
	r.mu.Lock()
	more = len(c.pending) > MaxChunkBytes
	chunk, offset := c.take(ended)
	r.mu.Unlock()
	if len(chunk) == 0 {
		return false
	}
	r.archive.Add(kind, chunk)
	body := codec.MustMarshal(api.OutputMessage{
		V: api.MessageVersion, ID: r.attempt.ID, Attempt: r.attempt.Number, Stream: c.stream, Offset: offset, Data: chunk,
	})
	r.addToLiveCopy(body)
	_ = r.bus.Publish(api.OutputSubject(r.attempt.Tenant, r.attempt.ID), body) // live output is best effort
	return more
}

// addToLiveCopy gives up when the attempt ends, since followers then read the archive.
func (r *Recorder) addToLiveCopy(body []byte) {
	token := r.attempt.Token
	for !r.liveCopyFull && r.running.Err() == nil {
		// A repeat after an unclear reply is harmless: readers go by offset.
		r.hasLiveCopy = true
		err := r.bus.JetStream.Append(r.running, &bus.Message{Subject: liveSubject(token), Header: bus.Header{tokenHeader: {token}}, Data: body})
		if err == nil {
			return
		}
		if errors.Is(err, bus.ErrFull) {
			r.liveCopyFull = true
			r.log.Warn("the output stream is full, so a job's followers get the rest of its output when it ends", "tenant", r.attempt.Tenant, "job", r.attempt.ID)
			return
		}
		retry.Sleep(r.running, retryPause)
	}
}
