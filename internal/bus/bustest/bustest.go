//go:build linux

// Package bustest gives a test a NATS server of its own, with the streams set up.
package bustest

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/testenv"
)

// UsualStreams is enough for any test that does not fill them on purpose.
var UsualStreams = bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 256 << 20}

// Fixture is a server, the connection under test, and a second one to look with.
type Fixture struct {
	Server *testenv.NATS
	Bus    *bus.Conn
	Raw    *nats.Conn
	RawJS  jetstream.JetStream
}

// Start returns a fixture that lasts until the test ends.
func Start(t *testing.T, streams bus.Streams) *Fixture {
	t.Helper()
	f := &Fixture{Server: testenv.StartNATS(t)}
	var err error
	f.Bus, err = bus.Open(f.Server.URL(), "test", testenv.Logger(t))
	testenv.Must(t, err)
	t.Cleanup(f.Bus.Close)
	f.Raw, err = nats.Connect(f.Server.URL(), nats.ReconnectWait(10*time.Millisecond), nats.MaxReconnects(-1))
	testenv.Must(t, err)
	t.Cleanup(f.Raw.Close)
	f.RawJS, err = jetstream.New(f.Raw)
	testenv.Must(t, err)
	testenv.Must(t, f.Bus.JetStream.EnsureStreams(t.Context(), streams))
	return f
}

// Stream returns a stream as it stands now.
func (f *Fixture) Stream(t *testing.T, name string) jetstream.Stream {
	t.Helper()
	stream, err := f.RawJS.Stream(t.Context(), name)
	testenv.Must(t, err)
	return stream
}

// Subscribe returns once the server has the subscription.
func (f *Fixture) Subscribe(t *testing.T, subject string) *nats.Subscription {
	t.Helper()
	subscription, err := f.Raw.SubscribeSync(subject)
	testenv.Must(t, errors.Join(err, f.Raw.Flush()))
	return subscription
}

// Noise returns random bytes, which are the same for the same size.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}
