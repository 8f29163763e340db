//go:build linux

package bus_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/internal/blobs"
)

func TestAReplicaThatIsBehindOrDeadLosesNothing(t *testing.T) {
	t.Run("behind", func(t *testing.T) {
		readPastReplica(t, func(request *nats.Msg) { _ = request.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}}}) })
	})
	t.Run("dead", func(t *testing.T) { readPastReplica(t, func(*nats.Msg) {}) })
}

func readPastReplica(t *testing.T, replica nats.MsgHandler) {
	f := newFixture(t, usualStreams)
	data := noise(600 << 10)
	f.addOutput(t, data)
	_, err := f.objects.Write(t.Context(), "object", bytes.NewReader(data), -1)
	must(t, err)

	// From now on, the replica gets all direct gets.
	for _, name := range []string{"SANDQ_OUTPUT", "SANDQ_BLOBS"} {
		config := f.Stream(t, name).CachedInfo().Config
		config.AllowDirect = false
		_, err = f.RawJS.UpdateStream(t.Context(), config)
		must(t, err)
	}
	_, err = f.Raw.Subscribe("$JS.API.DIRECT.GET.*", replica)
	must(t, errors.Join(err, f.Raw.Flush()))

	f.expectOutput(t, data)
	if got, err := io.ReadAll(f.objects.Read(t.Context(), "object", int64(len(data)))); err != nil || !bytes.Equal(got, data) {
		t.Errorf("read %d bytes of the object, and %v", len(got), err)
	}
	if _, err := io.ReadAll(f.objects.Read(t.Context(), "absent", 1)); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("an absent object: got %v", err)
	}
}
