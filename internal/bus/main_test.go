//go:build linux

package bus_test

import (
	"bytes"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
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
	objects *blobs.JetStreamObjects
}

func newFixture(t *testing.T, streams bus.Streams) *fixture {
	t.Helper()
	f := bustest.Start(t, streams)
	return &fixture{f, results.NewStore(f.Bus, testenv.Logger(t)), blobs.NewJetStreamObjects(f.Bus.JetStream)}
}

// record stores the whole stdout of an attempt.
func (f *fixture) record(t *testing.T, token string, stdout []byte) {
	recorder := f.results.Record(results.Attempt{Tenant: "team", ID: "job", Number: 1, Token: token}, 1<<30, api.KeepHead)
	_, _ = recorder.Stdout().Write(stdout)
	recorder.Close(t.Context())
}

func (f *fixture) expectStdout(t *testing.T, token string, want []byte) {
	t.Helper()
	replay := f.results.Replay(token, results.Offsets{})
	var got []byte
	for len(got) < len(want) {
		chunk, err := replay.NextSealed(t.Context(), results.Offsets{Stdout: int64(len(want))})
		must(t, err)
		got = append(got, chunk.Data...)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("the %d bytes that were replayed are not those that were recorded", len(got))
	}
}
