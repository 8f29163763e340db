//go:build linux

package results_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must         = testenv.Must
	usualStreams = results.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 256 << 20}
	noEnd        = results.Offsets{Stdout: math.MaxInt64, Stderr: math.MaxInt64}
)

// fixture is a store on a server of its own, and a second connection to look with.
type fixture struct {
	*results.Store
	server *testenv.NATS
	conn   *nats.Conn
	js     jetstream.JetStream
}

func newFixture(t *testing.T, streams results.Streams) *fixture {
	t.Helper()
	f := &fixture{server: testenv.StartNATS(t)}
	var err error
	f.Store, err = results.Open(f.server.URL(), "test", testenv.Logger(t))
	must(t, err)
	t.Cleanup(f.Close)
	f.conn, err = nats.Connect(f.server.URL(), nats.ReconnectWait(10*time.Millisecond), nats.MaxReconnects(-1))
	must(t, err)
	t.Cleanup(f.conn.Close)
	f.js, err = jetstream.New(f.conn)
	must(t, err)
	must(t, f.EnsureStreams(t.Context(), streams))
	return f
}

func (f *fixture) stream(t *testing.T, name string) jetstream.Stream {
	t.Helper()
	stream, err := f.js.Stream(t.Context(), name)
	must(t, err)
	return stream
}

func (f *fixture) subscribe(t *testing.T, subject string) *nats.Subscription {
	t.Helper()
	subscription, err := f.conn.SubscribeSync(subject)
	must(t, errors.Join(err, f.conn.Flush()))
	return subscription
}

func attempt(token string) results.Attempt {
	return results.Attempt{Tenant: "team", ID: "job", Number: 1, Token: token}
}

// record stores the whole stdout of an attempt.
func (f *fixture) record(t *testing.T, token string, stdout []byte) results.Recording {
	t.Helper()
	recorder := f.Record(attempt(token), 1<<30, api.KeepHead)
	_, _ = recorder.Stdout().Write(stdout)
	return recorder.Close(t.Context())
}

type nextFunc = func(context.Context, results.Offsets) (*results.Chunk, error)

// drain returns all stdout that next gives.
func drain(ctx context.Context, next nextFunc, end results.Offsets) (stdout []byte, _ error) {
	for {
		chunk, err := next(ctx, end)
		if chunk == nil {
			return stdout, err
		}
		if chunk.Stream == api.Stdout {
			stdout = append(stdout, chunk.Data...)
		}
	}
}

func (f *fixture) expectStdout(t *testing.T, token string, want []byte) {
	t.Helper()
	got, err := drain(t.Context(), f.Replay(token, results.Offsets{}).NextSealed, results.Offsets{Stdout: int64(len(want))})
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("replayed %d bytes (%v), want %d others", len(got), err, len(want))
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}
