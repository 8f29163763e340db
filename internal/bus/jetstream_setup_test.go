//go:build linux

package bus_test

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/testenv"
)

const mib = 1 << 20

// limitStore restarts the server with a max_file_store.
func (f *fixture) limitStore(t *testing.T, size int64) {
	t.Helper()
	f.Server.MaxStoreBytes = size
	f.Server.Restart(t)
	testenv.Eventually(t, "both connections are back", func() bool { return f.Bus.Ping(t.Context()) == nil && f.Raw.FlushTimeout(time.Second) == nil })
}

func (f *fixture) expectObject(t *testing.T, name string, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(f.objects.Read(t.Context(), name, int64(len(want)))); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes of %s (%v), want %d others", len(got), name, err, len(want))
	}
}

// askedStore returns the max_file_store that an error asks for.
func askedStore(t *testing.T, err error) int64 {
	t.Helper()
	if !errors.Is(err, bus.ErrFull) {
		t.Fatalf("got %v, want ErrFull", err)
	}
	found := regexp.MustCompile(`max_file_store of at least (\d+)MB`).FindStringSubmatch(err.Error())
	if found == nil {
		t.Fatalf("%q names no size", err)
	}
	megabytes, _ := strconv.ParseInt(found[1], 10, 64)
	return megabytes * mib
}

func TestStreamsOpenWholeOnAServerThatHasShrunk(t *testing.T) {
	f, ctx, output, data := newFixture(t, usualStreams), t.Context(), noise(mib/2), noise(3*mib)
	f.addOutput(t, output)
	_, err := f.objects.Write(ctx, "old", bytes.NewReader(data), -1)
	must(t, err)
	// The second is below what is stored.
	for _, limit := range []int64{64 * mib, mib, 64 * mib} {
		f.limitStore(t, limit)
		for _, size := range []int64{0, 32 * mib, usualStreams.Bytes, 2 * usualStreams.Bytes} {
			must(t, f.Bus.JetStream.EnsureStreams(ctx, bus.Streams{OutputAge: 2 * time.Hour, ResultAge: time.Hour, Bytes: size}))
		}
		f.expectOutput(t, output)
		f.expectObject(t, "old", data)
	}
	_, err = f.objects.Write(ctx, "new", bytes.NewReader(data), -1)
	must(t, err)
	f.expectObject(t, "new", data)

	f.limitStore(t, askedStore(t, f.Bus.JetStream.SetOutputAge(ctx, 3*time.Hour)))
	must(t, f.Bus.JetStream.SetOutputAge(ctx, 3*time.Hour))
	small := bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 32 * mib}
	must(t, f.Bus.JetStream.EnsureStreams(ctx, small))
	f.limitStore(t, small.Bytes)
	must(t, f.Bus.JetStream.SetOutputAge(ctx, 4*time.Hour))
	f.expectOutput(t, output)
	f.expectObject(t, "old", data)
}

func TestRemediesForALackOfStorageWork(t *testing.T) {
	t.Run("a stream is gone from a server that has shrunk", func(t *testing.T) {
		f := newFixture(t, usualStreams)
		must(t, f.RawJS.DeleteStream(t.Context(), bus.OutputStream))
		f.limitStore(t, 64*mib)
		err := f.Bus.JetStream.EnsureStreams(t.Context(), usualStreams)
		if f.limitStore(t, askedStore(t, err)); strings.Contains(err.Error(), "lower --storage-mb") {
			t.Errorf("no --storage-mb would do: %v", err)
		}
		must(t, f.Bus.JetStream.EnsureStreams(t.Context(), usualStreams))
	})
	t.Run("the streams are to grow past the server's limit", func(t *testing.T) {
		f, large := newFixture(t, usualStreams), usualStreams
		large.Bytes *= 2
		f.limitStore(t, large.Bytes-mib)
		err := f.Bus.JetStream.EnsureStreams(t.Context(), large)
		asked := askedStore(t, err)
		if !strings.Contains(err.Error(), "lower --storage-mb") {
			t.Errorf("got %v", err)
		}
		must(t, f.Bus.JetStream.EnsureStreams(t.Context(), usualStreams))
		f.limitStore(t, asked)
		must(t, f.Bus.JetStream.EnsureStreams(t.Context(), large))
	})
}

func TestNewStreamsShareASmallServerInProportion(t *testing.T) {
	f := newFixture(t, usualStreams)
	for _, name := range []string{"SANDQ_BLOBS", bus.OutputStream, "SANDQ_RESULTS"} {
		must(t, f.RawJS.DeleteStream(t.Context(), name))
	}
	// That holds 85% of 32 GiB, and next to nothing more.
	f.limitStore(t, bus.DefaultStorageBytes/20*17+mib)
	must(t, f.Bus.JetStream.EnsureStreams(t.Context(), bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour}))
	output, blobs, err := f.Bus.JetStream.Levels(t.Context())
	if must(t, err); output.Limit*17 != blobs.Limit*2 {
		t.Errorf("output has %d bytes, and blobs have %d", output.Limit, blobs.Limit)
	}
}

func TestRaisedOutputAgeOutlastsARestartUntilItIsLowered(t *testing.T) {
	f, ctx := newFixture(t, usualStreams), t.Context()
	f.addOutput(t, noise(1000))
	must(t, f.Bus.JetStream.SetOutputAge(ctx, 48*time.Hour))
	must(t, f.Bus.JetStream.EnsureStreams(ctx, usualStreams))
	if age := f.Stream(t, bus.OutputStream).CachedInfo().Config.MaxAge; age != 48*time.Hour {
		t.Errorf("the age is %v", age)
	}
	f.expectOutput(t, noise(1000))
	must(t, f.Bus.JetStream.SetOutputAge(ctx, 100*time.Millisecond))
	testenv.Eventually(t, "the output expires", func() bool { return f.Stream(t, bus.OutputStream).CachedInfo().State.Msgs == 0 })
}

func TestStreamsThatAreGoneOrNewerAreReported(t *testing.T) {
	f, ctx := newFixture(t, usualStreams), t.Context()
	must(t, f.RawJS.DeleteStream(ctx, "SANDQ_BLOBS"))
	if _, _, err := f.Bus.JetStream.Levels(ctx); !errors.Is(err, bus.ErrMissing) {
		t.Errorf("got %v, want ErrMissing", err)
	}
	config := f.Stream(t, bus.OutputStream).CachedInfo().Config
	config.Metadata["sandq_format"] = "2"
	_, err := f.RawJS.UpdateStream(ctx, config)
	must(t, err)
	if err := f.Bus.JetStream.EnsureStreams(ctx, usualStreams); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a stream of a later release: %v", err)
	}
}
