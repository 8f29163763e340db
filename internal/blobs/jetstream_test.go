//go:build linux

package blobs_test

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/bus/bustest"
)

func TestFullBlobStreamRefusesNewDataAndKeepsTheOld(t *testing.T) {
	small := bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 2 << 20}
	f, ctx, data := bustest.Start(t, small), t.Context(), bustest.Noise(1<<20)
	objects := blobs.NewJetStream(f.Bus.JetStream)
	_, err := objects.Write(ctx, "old", bytes.NewReader(data), -1)
	must(t, err)
	if _, err := objects.Write(ctx, "new", bytes.NewReader(data), -1); !errors.Is(err, bus.ErrFull) {
		t.Errorf("got %v, want ErrFull", err)
	}
	small.Bytes /= 4
	must(t, f.Bus.JetStream.EnsureStreams(ctx, small))
	if got, err := io.ReadAll(objects.Read(ctx, "old", 1<<20)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("after the limit was lowered: %d bytes, %v", len(got), err)
	}
}
