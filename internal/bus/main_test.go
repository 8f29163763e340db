//go:build linux

package bus_test

import (
	"bytes"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/bus/bustest"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must         = testenv.Must
	usualStreams = bustest.UsualStreams
	noise        = bustest.Noise
)

// fixture also has the two users of JetStream, through which tests store and read data as a daemon does.
type fixture struct {
	*bustest.Fixture
	results *results.Store
	objects *blobs.JetStream
}

func newFixture(t *testing.T, streams bus.Streams) *fixture {
	t.Helper()
	f := bustest.Start(t, streams)
	return &fixture{f, results.NewStore(f.Bus, testenv.Logger(t)), blobs.NewJetStream(f.Bus.JetStream)}
}

// addOutput stores one message in the output stream.
func (f *fixture) addOutput(t *testing.T, data []byte) {
	t.Helper()
	must(t, f.Bus.JetStream.Append(t.Context(), &bus.Message{Subject: bus.OutputPrefix + "job", Data: data}))
}

func (f *fixture) expectOutput(t *testing.T, want []byte) {
	t.Helper()
	msg, err := f.Bus.JetStream.Cursor(bus.OutputStream, bus.OutputPrefix+"job", time.Time{}).Next(t.Context(), int64(len(want)), true)
	if err != nil || msg == nil || !bytes.Equal(msg.Data, want) {
		t.Errorf("the output is not what was stored: %v", err)
	}
}
