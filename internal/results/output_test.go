//go:build linux

package results_test

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/results/archive"
	"github.com/sandq/sandq/internal/testenv"
)

// follow waits until the live copy of an attempt has all of want.
func (f *fixture) follow(t *testing.T, token string, want []byte) {
	t.Helper()
	replay := f.Replay(token, results.Offsets{})
	var got []byte
	testenv.Eventually(t, "the live copy is whole", func() bool {
		more, _ := drain(t.Context(), replay.Next, noEnd)
		got = append(got, more...)
		return len(got) >= len(want)
	})
	if !bytes.Equal(got, want) {
		t.Errorf("followed %d bytes, want %d others", len(got), len(want))
	}
}

func expectArchive(t *testing.T, recording results.Recording, want []byte) {
	t.Helper()
	content, _ := recording.Archive.Content()
	var got []byte
	for reader := archive.NewReader(content); ; {
		_, piece, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		got = append(got, piece...)
	}
	start := want[:min(len(want), results.MaxMessageOutput)]
	if !bytes.Equal(got, want) || recording.Stdout.Bytes != int64(len(want)) || !bytes.Equal(recording.Stdout.Start, start) {
		t.Errorf("the archive has %d bytes and the recording counts %d, want %d", len(got), recording.Stdout.Bytes, len(want))
	}
}

// text ends with a whole character, so that a running attempt holds nothing back.
func text(size int) []byte { return append(noise(size-4), "end\n"...) }

func TestReplayGivesExactlyTheBytesBetweenTwoOffsets(t *testing.T) {
	f, data := newFixture(t, usualStreams), text(700_000)
	f.record(t, "token", data)
	f.follow(t, "token", data)
	for _, span := range [][2]int64{{0, 700_000}, {0, 10}, {300_000, 600_000}, {699_999, 700_000}, {700_000, 700_000}} {
		part, err := drain(t.Context(), f.Replay("token", results.Offsets{Stdout: span[0]}).Next, results.Offsets{Stdout: span[1]})
		if err != nil || !bytes.Equal(part, data[span[0]:span[1]]) {
			t.Errorf("%v: got %d bytes, %v", span, len(part), err)
		}
	}
}

func TestOutputIsPublishedAndItsLiveCopyGoesWithTheAttempt(t *testing.T) {
	f, data := newFixture(t, usualStreams), text(1000)
	live := f.Subscribe(t, "sandq.team.output.job")
	recorder := f.record(t, "token", data)
	if msg, err := live.NextMsg(time.Minute); err != nil || !bytes.Contains(msg.Data, data) {
		t.Errorf("live output: %v", err)
	}
	f.follow(t, "token", data)
	expectArchive(t, recorder.Close(), data)
	recorder.Discard(t.Context())
	if left := f.Stream(t, bus.OutputStream).CachedInfo().State.Msgs; left != 0 {
		t.Errorf("%d messages are left", left)
	}
}

func TestLiveCopyWaitsOutARestartOfNATS(t *testing.T) {
	f, data := newFixture(t, usualStreams), text(600_000)
	f.Server.Stop()
	testenv.Eventually(t, "the store notices", func() bool { return !f.Bus.Connected() })
	if _, err := f.Replay("token", results.Offsets{}).Next(t.Context(), noEnd); !errors.Is(err, bus.ErrUnavailable) {
		t.Errorf("a replay without a server: %v", err)
	}
	expectArchive(t, f.record(t, "brief", data).Close(), data)
	f.record(t, "token", data)
	f.Server.Restart(t)
	f.follow(t, "token", data)
}

func TestAFullOutputStreamCostsTheArchiveNothing(t *testing.T) {
	f, data := newFixture(t, bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 8 << 20}), text(2<<20)
	live := f.Subscribe(t, "sandq.team.output.job")
	recorder := f.record(t, "token", data)
	for range len(data) / results.MaxChunkBytes {
		_, err := live.NextMsg(time.Minute)
		must(t, err)
	}
	if got, err := drain(t.Context(), f.Replay("token", results.Offsets{}).Next, noEnd); err != nil || len(got) == len(data) || !bytes.HasPrefix(data, got) {
		t.Errorf("the live copy has %d bytes (%v), want only the start", len(got), err)
	}
	expectArchive(t, recorder.Close(), data)
}
