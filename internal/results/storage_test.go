//go:build linux

package results_test

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

const mib = 1 << 20

// limitStore restarts the server with a max_file_store.
func (f *fixture) limitStore(t *testing.T, size int64) {
	t.Helper()
	f.server.MaxStoreBytes = size
	f.server.Restart(t)
	testenv.Eventually(t, "both connections are back", func() bool { return f.Ping(t.Context()) == nil && f.conn.FlushTimeout(time.Second) == nil })
}

func (f *fixture) expectObject(t *testing.T, name string, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(f.ReadObject(t.Context(), name, int64(len(want)))); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes of %s (%v), want %d others", len(got), name, err, len(want))
	}
}

// askedStore returns the max_file_store that an error asks for.
func askedStore(t *testing.T, err error) int64 {
	t.Helper()
	if !errors.Is(err, results.ErrFull) {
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
	f, ctx, token, data := newFixture(t, usualStreams), t.Context(), results.NewToken(), noise(3*mib)
	f.record(t, token, data)
	_, err := f.WriteObject(ctx, "old", bytes.NewReader(data))
	must(t, err)
	// The second is below what is stored.
	for _, limit := range []int64{64 * mib, mib, 64 * mib} {
		f.limitStore(t, limit)
		for _, size := range []int64{0, 32 * mib, usualStreams.Bytes, 2 * usualStreams.Bytes} {
			must(t, f.EnsureStreams(ctx, results.Streams{OutputAge: 2 * time.Hour, ResultAge: time.Hour, Bytes: size}))
		}
		f.expectStdout(t, token, data)
		f.expectObject(t, "old", data)
	}
	_, err = f.WriteObject(ctx, "new", bytes.NewReader(data))
	must(t, err)
	f.expectObject(t, "new", data)

	f.limitStore(t, askedStore(t, f.SetOutputAge(ctx, 3*time.Hour)))
	must(t, f.SetOutputAge(ctx, 3*time.Hour))
	small := results.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 32 * mib}
	must(t, f.EnsureStreams(ctx, small))
	f.limitStore(t, small.Bytes)
	must(t, f.SetOutputAge(ctx, 4*time.Hour))
	f.expectStdout(t, token, data)
	f.expectObject(t, "old", data)
}

func TestRemediesForALackOfStorageWork(t *testing.T) {
	t.Run("a stream is gone from a server that has shrunk", func(t *testing.T) {
		f := newFixture(t, usualStreams)
		must(t, f.js.DeleteStream(t.Context(), outputStream))
		f.limitStore(t, 64*mib)
		err := f.EnsureStreams(t.Context(), usualStreams)
		if f.limitStore(t, askedStore(t, err)); strings.Contains(err.Error(), "lower --storage-mb") {
			t.Errorf("no --storage-mb would do: %v", err)
		}
		must(t, f.EnsureStreams(t.Context(), usualStreams))
	})
	t.Run("the streams are to grow past the server's limit", func(t *testing.T) {
		f, large := newFixture(t, usualStreams), usualStreams
		large.Bytes *= 2
		f.limitStore(t, large.Bytes-mib)
		err := f.EnsureStreams(t.Context(), large)
		asked := askedStore(t, err)
		if !strings.Contains(err.Error(), "lower --storage-mb") {
			t.Errorf("got %v", err)
		}
		must(t, f.EnsureStreams(t.Context(), usualStreams))
		f.limitStore(t, asked)
		must(t, f.EnsureStreams(t.Context(), large))
	})
}

func TestNewStreamsShareASmallServerInProportion(t *testing.T) {
	f := newFixture(t, usualStreams)
	for _, name := range []string{"SANDQ_BLOBS", outputStream, "SANDQ_RESULTS"} {
		must(t, f.js.DeleteStream(t.Context(), name))
	}
	// That holds 60% of 32 GiB, and next to nothing more.
	f.limitStore(t, results.DefaultStorageBytes/20*12+mib)
	must(t, f.EnsureStreams(t.Context(), results.Streams{OutputAge: time.Hour, ResultAge: time.Hour}))
	output, blobs, err := f.Levels(t.Context())
	if must(t, err); output.Limit*12 != blobs.Limit*7 {
		t.Errorf("output has %d bytes, and blobs have %d", output.Limit, blobs.Limit)
	}
}
