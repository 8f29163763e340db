//go:build linux

package results_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

func TestWatchHearsOnlyItsOwnResult(t *testing.T) {
	f := newFixture(t, usualStreams)
	watch := f.Watch("team", "row-job", false)
	defer watch.Close()
	must(t, results.FlushWatch(watch))
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, c := range []struct {
		kept               int64
		abridged, complete bool
	}{{3, false, true}, {4, false, false}, {3, true, false}} {
		for _, subject := range []string{api.ResultSubject("rival", "", "row-job"), api.ResultSubject("team", "", "row-job2"), api.ResultSubject("team", "b", "row-job")} {
			info := api.JobInfo{ResultSubject: subject, StdoutBytes: c.kept}
			must(t, f.PublishOutcome(t.Context(), results.Outcome{Info: info, Stdout: []byte("a\xffb"), Abridged: c.abridged, Traceparent: traceparent}))
		}
		got, trace, err := results.DecodeResult(<-watch.Result)
		must(t, err)
		if got.ResultSubject != "sandq.team.result.b.row-job" || string(got.Stdout) != "a\xffb" || got.OutputComplete != c.complete || trace != traceparent {
			t.Errorf("%+v: got %+v with trace %q", c, got, trace)
		}
	}
	if state := f.stream(t, "SANDQ_RESULTS").CachedInfo().State; state.Msgs != 9 || state.NumSubjects != 2 {
		t.Errorf("stored %d results under %d subjects, want 9 under one for each tenant", state.Msgs, state.NumSubjects)
	}
}

func TestNudgeReachesItsWorker(t *testing.T) {
	f := newFixture(t, usualStreams)
	mine, stop := f.Nudges("one")
	defer stop()
	others, stopOthers := f.Nudges("two")
	defer stopOthers()
	f.Nudge("one")
	if <-mine; len(others) != 0 {
		t.Error("another worker was nudged")
	}
}

func TestObjectsComeBackWholeOrNotAtAll(t *testing.T) {
	f, ctx := newFixture(t, usualStreams), t.Context()
	for _, size := range []int{1<<20 + 1, 0, 1, 512 << 10} {
		name, data := api.NewID(), noise(size)
		n, err := f.WriteObject(ctx, name, iotest.HalfReader(bytes.NewReader(data)))
		must(t, err)
		got, err := io.ReadAll(f.ReadObject(ctx, name, n))
		if has, _ := f.HasObject(ctx, name, n); err != nil || !has || !bytes.Equal(got, data) {
			t.Errorf("%d bytes: read %d, has %v, %v", size, len(got), has, err)
		}
		if size > 1<<20 {
			must(t, f.stream(t, "SANDQ_BLOBS").DeleteMsg(ctx, 2))
			if _, err := io.ReadAll(f.ReadObject(ctx, name, n)); !errors.Is(err, results.ErrMissing) {
				t.Errorf("without its middle: %v", err)
			}
		}
		must(t, f.DeleteObject(ctx, name))
		if has, err := f.HasObject(ctx, name, n); err != nil || has != (size == 0) {
			t.Errorf("%d bytes, deleted: has %v, %v", size, has, err)
		}
	}
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := f.WriteObject(ctx, "cut", cut); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an upload that broke off: %v", err)
	}
}

func TestFullBlobStreamRefusesNewDataAndKeepsTheOld(t *testing.T) {
	small := results.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 2 << 20}
	f, ctx, data := newFixture(t, small), t.Context(), noise(1<<20)
	_, err := f.WriteObject(ctx, "old", bytes.NewReader(data))
	must(t, err)
	if _, err := f.WriteObject(ctx, "new", bytes.NewReader(data)); !errors.Is(err, results.ErrFull) {
		t.Errorf("got %v, want ErrFull", err)
	}
	small.Bytes /= 4
	must(t, f.EnsureStreams(ctx, small))
	if got, err := io.ReadAll(f.ReadObject(ctx, "old", 1<<20)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("after the limit was lowered: %d bytes, %v", len(got), err)
	}
}

func TestRaisedOutputAgeOutlastsARestartUntilItIsLowered(t *testing.T) {
	f, ctx, token := newFixture(t, usualStreams), t.Context(), results.NewToken()
	f.record(t, token, noise(1000))
	must(t, f.SetOutputAge(ctx, 48*time.Hour))
	must(t, f.EnsureStreams(ctx, usualStreams))
	if age := f.stream(t, outputStream).CachedInfo().Config.MaxAge; age != 48*time.Hour {
		t.Errorf("the age is %v", age)
	}
	f.expectStdout(t, token, noise(1000))
	must(t, f.SetOutputAge(ctx, 100*time.Millisecond))
	testenv.Eventually(t, "the output expires", func() bool { return f.stream(t, outputStream).CachedInfo().State.Msgs == 0 })
}

func TestStreamsThatAreGoneOrNewerAreReported(t *testing.T) {
	f, ctx := newFixture(t, usualStreams), t.Context()
	must(t, f.js.DeleteStream(ctx, "SANDQ_BLOBS"))
	if _, _, err := f.Levels(ctx); !errors.Is(err, results.ErrMissing) {
		t.Errorf("got %v, want ErrMissing", err)
	}
	config := f.stream(t, outputStream).CachedInfo().Config
	config.Metadata["sandq_format"] = "2"
	_, err := f.js.UpdateStream(ctx, config)
	must(t, err)
	if err := f.EnsureStreams(ctx, usualStreams); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a stream of a later release: %v", err)
	}
}

func TestOpenTellsOutagesFromMistakesAndShowsNoSecret(t *testing.T) {
	server, gone := testenv.StartNATS(t), testenv.StartNATS(t)
	gone.Stop()
	for url, outage := range map[string]bool{
		"nats://s3cret@" + server.Addr(): false, "nats://s3cret@127.0.0.1:port": false, "nats://s3cret@" + gone.Addr(): true,
	} {
		_, err := results.Open(url, "test", testenv.Logger(t))
		if err == nil || errors.Is(err, results.ErrUnavailable) != outage || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", url, err)
		}
	}
	if got := results.PublicURL("nats://u:p@ss@a:1,token@b:2,tls://c:3"); got != "nats://a:1,b:2,tls://c:3" {
		t.Errorf("the public URL is %q", got)
	}
}
