//go:build linux

package blobs_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const tenant = "team"

var must = testenv.Must

// fixture is a store on servers of its own, and a second connection to look with.
type fixture struct {
	blobs.Store
	ledger *queue.Ledger
	bus    *bus.Conn
	conn   *nats.Conn
	stream jetstream.Stream
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	natsURL := testenv.StartNATS(t).URL()
	b, err := backend.Connect(t.Context(), backend.Config{RedisURL: testenv.StartRedis(t).URL(), NATSURL: natsURL}, testenv.Logger(t))
	must(t, err)
	t.Cleanup(b.Close)
	must(t, b.Bus.JetStream.EnsureStreams(t.Context(), bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 64 << 20}))
	f := &fixture{Store: b.Blobs, ledger: b.Ledger, bus: b.Bus}
	f.conn, err = nats.Connect(natsURL)
	must(t, err)
	t.Cleanup(f.conn.Close)
	js, err := jetstream.New(f.conn)
	must(t, err)
	f.stream, err = js.Stream(t.Context(), "SANDQ_BLOBS")
	must(t, err)
	return f
}

var asUpload = queue.BlobPurpose{Kind: queue.BlobUpload}

func ofUnknownSize(content io.Reader) blobs.Content {
	return blobs.Content{Tenant: tenant, Reader: content, Size: -1, Urgency: queue.NewWork}
}

func (f *fixture) put(t *testing.T, content string) string {
	t.Helper()
	digest := api.Digest([]byte(content))
	if size, err := f.Put(t.Context(), digest, ofUnknownSize(strings.NewReader(content)), asUpload); err != nil || size != int64(len(content)) {
		t.Fatalf("stored %d of %d bytes: %v", size, len(content), err)
	}
	return digest
}

func (f *fixture) expect(t *testing.T, want string) {
	t.Helper()
	content, size, err := f.Open(t.Context(), tenant, api.Digest([]byte(want)))
	must(t, err)
	defer content.Close()
	if got, err := io.ReadAll(content); err != nil || string(got) != want || size != int64(len(want)) {
		t.Errorf("read %d of %d bytes (%v), want %d", len(got), size, err, len(want))
	}
}

// chunks returns how many messages JetStream has once the trash is emptied.
func (f *fixture) chunks(t *testing.T) uint64 {
	t.Helper()
	must(t, f.Objects.EmptyTrash(t.Context()))
	info, err := f.stream.Info(t.Context())
	must(t, err)
	return info.State.Msgs
}

// threeChunks is the content of a blob that takes three messages.
var threeChunks = strings.Repeat("0123456789", 120_000)

func TestBlobThatLostAnyPartIsMissingUntilUploadedAgain(t *testing.T) {
	f := newFixture(t)
	for part := range uint64(3) {
		digest := f.put(t, threeChunks)
		if n := f.chunks(t); n != 3 {
			t.Fatalf("JetStream holds %d chunks, want 3", n)
		}
		f.expect(t, threeChunks)
		must(t, f.stream.DeleteMsg(t.Context(), f.stream.CachedInfo().State.FirstSeq+part))
		if _, err := f.Stat(t.Context(), tenant, digest); !errors.Is(err, blobs.ErrNotFound) {
			t.Fatalf("without part %d: %v", part, err)
		}
	}
}
