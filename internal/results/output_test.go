//go:build linux

package results_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

func TestReplayGivesExactlyTheBytesBetweenTwoOffsets(t *testing.T) {
	f, token, data := newFixture(t, usualStreams), results.NewToken(), noise(700_000)
	got := f.record(t, token, data)
	if got.Inline || got.Lost || got.Stdout.Bytes != 700_000 || !bytes.Equal(got.Stdout.Start, data[:results.MaxMessageOutput]) {
		t.Fatalf("recorded %d bytes, inline %v, lost %v", got.Stdout.Bytes, got.Inline, got.Lost)
	}
	for _, span := range [][2]int64{{0, 700_000}, {0, 10}, {300_000, 600_000}, {699_999, 700_000}, {700_000, 700_000}} {
		part, err := drain(t.Context(), f.Replay(token, results.Offsets{Stdout: span[0]}).NextSealed, results.Offsets{Stdout: span[1]})
		if err != nil || !bytes.Equal(part, data[span[0]:span[1]]) {
			t.Errorf("%v: got %d bytes, %v", span, len(part), err)
		}
	}
}

func TestShortOutputIsInlineAndStillPublishedLive(t *testing.T) {
	f := newFixture(t, usualStreams)
	live := f.Subscribe(t, "sandq.team.output.job")
	data := bytes.Repeat([]byte("x"), results.MaxInlineOutput)
	if got := f.record(t, results.NewToken(), data); !got.Inline || !bytes.Equal(got.Stdout.Start, data) {
		t.Errorf("got %+v", got)
	}
	if msg, err := live.NextMsg(time.Minute); err != nil || !bytes.Contains(msg.Data, data) {
		t.Errorf("live output: %v", err)
	}
	if f.record(t, results.NewToken(), append(data, 'x')).Inline {
		t.Error("output above the limit is inline")
	}
}

func TestRepeatedChunksAreReadOnce(t *testing.T) {
	f, token, data := newFixture(t, usualStreams), results.NewToken(), noise(600_000)
	f.record(t, token, data[:1000])
	f.record(t, token, data)
	f.expectStdout(t, token, data)
}

func TestReplayStopsAtAGapAndSaysSo(t *testing.T) {
	f, token, data := newFixture(t, usualStreams), results.NewToken(), bytes.Repeat([]byte("x"), 700_000)
	f.record(t, token, data)
	must(t, f.Stream(t, bus.OutputStream).DeleteMsg(t.Context(), 2))
	got, err := drain(t.Context(), f.Replay(token, results.Offsets{}).NextSealed, results.Offsets{Stdout: 700_000})
	if !errors.Is(err, bus.ErrMissing) || len(got) != 256<<10 {
		t.Errorf("got %d bytes and %v, want the first chunk and ErrMissing", len(got), err)
	}
}

func TestOutputWaitsOutARestartOfNATS(t *testing.T) {
	f, token, data := newFixture(t, usualStreams), results.NewToken(), noise(600_000)
	f.Server.Stop()
	testenv.Eventually(t, "the store notices", func() bool { return !f.Bus.Connected() })
	if _, err := f.Replay(token, results.Offsets{}).Next(t.Context(), noEnd); !errors.Is(err, bus.ErrUnavailable) {
		t.Errorf("a replay without a server: %v", err)
	}
	recorder := f.Record(attempt(token), 1<<30, api.KeepHead)
	_, _ = recorder.Stdout().Write(data)
	f.Server.Restart(t)
	if recorder.Close(t.Context()).Lost {
		t.Error("output was lost")
	}
	f.expectStdout(t, token, data)
}

func TestOutputThatCannotBeStoredIsLostOpenly(t *testing.T) {
	f := newFixture(t, bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 2 << 20})
	token, data := results.NewToken(), noise(2<<20)
	got := f.record(t, token, data)
	if !got.Lost || got.Stdout.Truncated || got.Stdout.Bytes == 0 || got.Stdout.Bytes >= 2<<20 {
		t.Fatalf("in a full stream: %d bytes, lost %v, truncated %v", got.Stdout.Bytes, got.Lost, got.Stdout.Truncated)
	}
	f.expectStdout(t, token, data[:got.Stdout.Bytes])
	if fill, _, err := f.Bus.JetStream.Levels(t.Context()); err != nil || fill.Used < fill.Limit/2 || fill.Used > fill.Limit {
		t.Errorf("the fill is %v, %v", fill, err)
	}

	f.Server.Stop()
	recorder := f.Record(attempt(results.NewToken()), 1<<30, api.KeepHead)
	_, _ = recorder.Stdout().Write(data)
	ended, end := context.WithCancel(t.Context())
	end()
	if got := recorder.Close(ended); !got.Lost || got.Stdout.Bytes != 0 {
		t.Errorf("without a server: %d bytes, lost %v", got.Stdout.Bytes, got.Lost)
	}
}

// neighbours returns tokens of one time whose output is stored on one subject.
func neighbours(of string, at time.Time, n int) (tokens []string) {
	base, subject := results.TokenAt(at), results.StoredOutputSubject(of)
	for i := 0; len(tokens) < n; i++ {
		if token := fmt.Sprint(base, i); results.StoredOutputSubject(token) == subject {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

func TestSubjectsAreBoundedHoweverManyAttemptsThereAre(t *testing.T) {
	subjects := map[string]bool{}
	for range 100_000 {
		subjects[results.StoredOutputSubject(results.NewToken())] = true
	}
	if len(subjects) > 1<<16 || len(subjects) < 1<<15 {
		t.Errorf("100000 attempts use %d subjects", len(subjects))
	}
}

func TestAttemptsOnOneSubjectStayApart(t *testing.T) {
	f, tokens := newFixture(t, usualStreams), neighbours("any", time.Now(), 2)
	f.record(t, tokens[0], noise(300_000))
	f.record(t, tokens[1], noise(400_000))
	f.expectStdout(t, tokens[0], noise(300_000))
	f.expectStdout(t, tokens[1], noise(400_000))
}

func TestReplayReadsNothingThatIsOlderThanItsAttempt(t *testing.T) {
	f := newFixture(t, usualStreams)
	older := results.NewToken()
	for range 20 {
		f.record(t, older, noise(1000))
	}
	// The earliest output of this attempt is at the next whole second.
	from := time.Now().Truncate(time.Second).Add(time.Second)
	token := neighbours(older, from.Add(2*time.Second), 1)[0]
	time.Sleep(time.Until(from))
	f.record(t, token, noise(2000))

	gets := f.Subscribe(t, "$JS.API.DIRECT.GET.>")
	f.expectStdout(t, token, noise(2000))
	must(t, errors.Join(f.Bus.Ping(t.Context()), f.Raw.Flush()))
	if n, _, _ := gets.Pending(); n != 1 {
		t.Errorf("the replay of one chunk took %d requests", n)
	}
}

func TestWrongClockOnAWorkerLosesNoOutput(t *testing.T) {
	f, data := newFixture(t, usualStreams), noise(600_000)
	for _, token := range []string{results.TokenAt(time.Now().Add(time.Hour)), results.TokenAt(time.Now().Add(-time.Hour)), api.NewID()} {
		f.record(t, token, data)
		f.expectStdout(t, token, data)
	}

	// A follower sees the later chunk first, and goes back for the earlier one.
	from := time.Now().Truncate(time.Second).Add(time.Second)
	token := results.TokenAt(from.Add(2 * time.Second))
	live := f.Subscribe(t, "sandq.team.output.job")
	recorder := f.Record(attempt(token), 1<<30, api.KeepHead)
	_, _ = recorder.Stdout().Write([]byte("early "))
	_, err := live.NextMsg(time.Minute)
	must(t, err)
	time.Sleep(time.Until(from))
	_, _ = recorder.Stdout().Write(data)
	recorder.Close(t.Context())
	if got, err := drain(t.Context(), f.Replay(token, results.Offsets{}).Next, noEnd); err != nil || string(got) != "early "+string(data) {
		t.Errorf("followed %d bytes, %v", len(got), err)
	}
}
