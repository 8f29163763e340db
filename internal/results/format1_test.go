//go:build linux

package results_test

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/results"
)

// tokenAt returns a token of format 1, which begins with the time of its attempt.
func tokenAt(at time.Time) string { return strconv.FormatInt(at.Unix(), 36) + "-" + api.NewID() }

// storeFormat1 stores an attempt's stdout as format 1 did.
func (f *fixture) storeFormat1(t *testing.T, token string, stdout []byte) {
	t.Helper()
	for offset := 0; offset < len(stdout); offset += results.MaxChunkBytes {
		chunk := stdout[offset:min(offset+results.MaxChunkBytes, len(stdout))]
		body := codec.MustMarshal(api.OutputMessage{V: api.MessageVersion, ID: "job", Attempt: 1, Stream: api.Stdout, Offset: int64(offset), Data: chunk})
		must(t, f.Bus.JetStream.Append(t.Context(), &bus.Message{Subject: results.Format1Subject(token), Header: bus.Header{"Sandq-Token": {token}}, Data: body}))
	}
}

func (f *fixture) expectFormat1(t *testing.T, token string, want []byte) {
	t.Helper()
	got, err := drain(t.Context(), f.ReplayFormat1(token, results.Offsets{}).NextSealed, results.Offsets{Stdout: int64(len(want))})
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("replayed %d bytes (%v), want %d others", len(got), err, len(want))
	}
}

func TestRepeatedChunksAreReadOnce(t *testing.T) {
	f, token, data := newFixture(t, usualStreams), tokenAt(time.Now()), noise(600_000)
	f.storeFormat1(t, token, data[:1000])
	f.storeFormat1(t, token, data)
	f.expectFormat1(t, token, data)
}

func TestReplayStopsAtAGapAndSaysSo(t *testing.T) {
	f, token := newFixture(t, usualStreams), tokenAt(time.Now())
	f.storeFormat1(t, token, noise(700_000))
	must(t, f.Stream(t, bus.OutputStream).DeleteMsg(t.Context(), 2))
	got, err := drain(t.Context(), f.ReplayFormat1(token, results.Offsets{}).NextSealed, results.Offsets{Stdout: 700_000})
	if !errors.Is(err, bus.ErrMissing) || len(got) != results.MaxChunkBytes {
		t.Errorf("got %d bytes and %v, want the first chunk and ErrMissing", len(got), err)
	}
}

func TestAttemptsOnOneSubjectStayApart(t *testing.T) {
	f, first := newFixture(t, usualStreams), tokenAt(time.Now())
	second := first + "0"
	for i := 1; results.Format1Subject(second) != results.Format1Subject(first); i++ {
		second = fmt.Sprint(first, i)
	}
	f.storeFormat1(t, first, noise(300_000))
	f.storeFormat1(t, second, noise(400_000))
	f.expectFormat1(t, first, noise(300_000))
	f.expectFormat1(t, second, noise(400_000))
}

func TestWrongClockOnAWorkerLostNoOutput(t *testing.T) {
	f, data := newFixture(t, usualStreams), noise(600_000)
	for _, token := range []string{tokenAt(time.Now().Add(time.Hour)), tokenAt(time.Now().Add(-time.Hour)), api.NewID()} {
		f.storeFormat1(t, token, data)
		f.expectFormat1(t, token, data)
	}
}
