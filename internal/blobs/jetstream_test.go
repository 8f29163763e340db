//go:build linux

package blobs_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/bus/bustest"
)

func TestObjectsComeBackWholeOrNotAtAll(t *testing.T) {
	f, ctx := bustest.Start(t, bustest.UsualStreams), t.Context()
	objects := blobs.NewJetStreamObjects(f.Bus.JetStream)
	for _, size := range []int{1<<20 + 1, 0, 1, 512 << 10} {
		name, data := api.NewID(), bustest.Noise(size)
		n, err := objects.Write(ctx, name, iotest.HalfReader(bytes.NewReader(data)))
		must(t, err)
		got, err := io.ReadAll(objects.Read(ctx, name, n))
		if has, _ := objects.Has(ctx, name, n); err != nil || !has || !bytes.Equal(got, data) {
			t.Errorf("%d bytes: read %d, has %v, %v", size, len(got), has, err)
		}
		if size > 1<<20 {
			must(t, f.Stream(t, "SANDQ_BLOBS").DeleteMsg(ctx, 2))
			if _, err := io.ReadAll(objects.Read(ctx, name, n)); !errors.Is(err, bus.ErrMissing) {
				t.Errorf("without its middle: %v", err)
			}
		}
		must(t, objects.Delete(ctx, name))
		if has, err := objects.Has(ctx, name, n); err != nil || has != (size == 0) {
			t.Errorf("%d bytes, deleted: has %v, %v", size, has, err)
		}
	}
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := objects.Write(ctx, "cut", cut); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an upload that broke off: %v", err)
	}
}

func TestFullBlobStreamRefusesNewDataAndKeepsTheOld(t *testing.T) {
	small := bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 2 << 20}
	f, ctx, data := bustest.Start(t, small), t.Context(), bustest.Noise(1<<20)
	objects := blobs.NewJetStreamObjects(f.Bus.JetStream)
	_, err := objects.Write(ctx, "old", bytes.NewReader(data))
	must(t, err)
	if _, err := objects.Write(ctx, "new", bytes.NewReader(data)); !errors.Is(err, bus.ErrFull) {
		t.Errorf("got %v, want ErrFull", err)
	}
	small.Bytes /= 4
	must(t, f.Bus.JetStream.EnsureStreams(ctx, small))
	if got, err := io.ReadAll(objects.Read(ctx, "old", 1<<20)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("after the limit was lowered: %d bytes, %v", len(got), err)
	}
}
