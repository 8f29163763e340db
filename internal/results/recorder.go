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
	"github.com/sandq/sandq/internal/retry"
)

const (
	// MaxChunkBytes is the most output that one stored message has.
	MaxChunkBytes = 256 << 10
	// MaxMessageOutput is how much of each stream a result message carries.
	MaxMessageOutput = 256 << 10
	// MaxInlineOutput is the most output, of both streams together, that goes
	// into the ledger instead of JetStream.
	MaxInlineOutput = 512

	// Writes are gathered for a moment, and for longer as a job keeps writing.
	firstGather = 20 * time.Millisecond
	lastGather  = 200 * time.Millisecond

	retryPause = 200 * time.Millisecond
)

// Attempt names one start of a job.
type Attempt struct {
	Tenant, ID string
	Number     int
	// Token is the claim token, from NewToken. It names the stored output.
	Token string
}

// Recorder takes an attempt's output, up to the limit, and sends it on in the
// background. A program never waits for NATS: what is unsent stays in memory.
type Recorder struct {
	bus     *bus.Conn
	log     *slog.Logger
	attempt Attempt
	written chan struct{}
	ended   chan struct{}
	done    chan struct{}
	abort   context.CancelFunc

	mu      sync.Mutex
	streams [2]capture
	// failed is set once a chunk could not be stored. Later ones go out live only.
	failed bool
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
	// Inline says that the output is short, and need not be in JetStream.
	Inline bool
	// Lost says that output within the limit could not be stored.
	Lost bool
}

// Record starts a recorder, which needs a Close.
func (s *Store) Record(attempt Attempt, limit int64, keep api.Keep) *Recorder {
	ctx, abort := context.WithCancel(context.Background())
	r := &Recorder{
		bus: s.bus, log: s.log, attempt: attempt, abort: abort,
		written: make(chan struct{}, 1), ended: make(chan struct{}), done: make(chan struct{}),
		streams: [2]capture{newCapture(api.Stdout, limit, keep), newCapture(api.Stderr, limit, keep)},
	}
	go r.send(ctx)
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

// Close is called after the last write. It waits until all output is stored, or
// until ctx ends. What is not stored by then is marked as lost.
func (r *Recorder) Close(ctx context.Context) Recording {
	defer r.abort()
	defer context.AfterFunc(ctx, r.abort)()
	r.mu.Lock()
	r.streams[0].end()
	r.streams[1].end()
	close(r.ended)
	r.mu.Unlock()
	<-r.done

	recording := Recording{Inline: r.fitsInline()}
	for i, into := range []*Recorded{&recording.Stdout, &recording.Stderr} {
		c := &r.streams[i]
		*into = Recorded{Bytes: c.kept(), Truncated: c.filter.Truncated(), Start: c.start}
		if !recording.Inline && c.stored < into.Bytes {
			recording.Lost = true
			into.Bytes, into.Start = c.stored, c.start[:min(c.stored, int64(len(c.start)))]
		}
	}
	return recording
}

func (r *Recorder) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// fitsInline reports whether the output is complete, and fits in the ledger.
func (r *Recorder) fitsInline() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hasEnded() && r.streams[0].kept()+r.streams[1].kept() <= MaxInlineOutput
}

func (r *Recorder) send(ctx context.Context) {
	defer close(r.done)
	for gather := firstGather; ; gather = min(gather+time.Millisecond, lastGather) {
		select {
		case <-r.ended:
		case <-r.written:
			select {
			case <-r.ended:
			case <-time.After(gather):
			}
		}
		ended := r.hasEnded()
		for full := true; full; {
			full = r.sendChunk(ctx, &r.streams[0], ended)
			full = r.sendChunk(ctx, &r.streams[1], ended) || full
		}
		if ended {
			return
		}
	}
}

// sendChunk reports whether the stream had more than one chunk waiting. It
// stores before it publishes, so whoever is woken by a chunk can replay it.
func (r *Recorder) sendChunk(ctx context.Context, c *capture, ended bool) (more bool) {
	r.mu.Lock()
	more = len(c.pending) > MaxChunkBytes
	chunk, offset := c.take(ended)
	r.mu.Unlock()
	if len(chunk) == 0 {
		return false
	}
	body := codec.MustMarshal(api.OutputMessage{
		V: api.MessageVersion, ID: r.attempt.ID, Attempt: r.attempt.Number, Stream: c.stream, Offset: offset, Data: chunk,
	})
	for !r.failed && !r.fitsInline() {
		// A repeat after an unclear reply is harmless: readers go by offset.
		token := r.attempt.Token
		err := r.bus.JetStream.Append(ctx, &bus.Message{Subject: storedOutputSubject(token), Header: bus.Header{tokenHeader: {token}}, Data: body})
		if err == nil {
			c.stored = offset + int64(len(chunk))
			break
		}
		if errors.Is(err, bus.ErrFull) || !retry.Sleep(ctx, retryPause) {
			r.failed = true
			r.log.Warn("could not store output", "tenant", r.attempt.Tenant, "job", r.attempt.ID, "error", err)
		}
	}
	_ = r.bus.Publish(api.OutputSubject(r.attempt.Tenant, r.attempt.ID), body) // live output is best effort
	return more
}
