//go:build linux

package blobs_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const tenant = "team"

var must = testenv.Must

// fixture is a store on servers of its own, and a second connection to look with.
type fixture struct {
	blobs.Store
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
	f := &fixture{Store: b.Blobs, bus: b.Bus}
	f.conn, err = nats.Connect(natsURL)
	must(t, err)
	t.Cleanup(f.conn.Close)
	js, err := jetstream.New(f.conn)
	must(t, err)
	f.stream, err = js.Stream(t.Context(), "SANDQ_BLOBS")
	must(t, err)
	return f
}

func (f *fixture) put(t *testing.T, content string) string {
	t.Helper()
	digest := api.Digest([]byte(content))
	if size, err := f.Put(t.Context(), tenant, digest, strings.NewReader(content)); err != nil || size != int64(len(content)) {
		t.Fatalf("stored %d of %d bytes: %v", size, len(content), err)
	}
	return digest
}

func (f *fixture) expect(t *testing.T, want string) {
	t.Helper()
	content, size, err := f.Open(t.Context(), tenant, api.Digest([]byte(want)))
	must(t, err)
	if got, err := io.ReadAll(content); err != nil || string(got) != want || size != int64(len(want)) {
		t.Errorf("read %d of %d bytes (%v), want %d", len(got), size, err, len(want))
	}
}

// chunks returns how many messages JetStream has once the trash is emptied.
func (f *fixture) chunks(t *testing.T) uint64 {
	t.Helper()
	must(t, f.EmptyTrash(t.Context()))
	info, err := f.stream.Info(t.Context())
	must(t, err)
	return info.State.Msgs
}

// threeChunks is the content of a blob that takes three messages.
var threeChunks = strings.Repeat("0123456789", 120_000)

func TestBlobIsStoredOnceAndOnlyForItsTenant(t *testing.T) {
	f, digest := newFixture(t), api.Digest([]byte(threeChunks))
	var uploads errgroup.Group
	for range 4 {
		uploads.Go(func() error {
			_, err := f.Put(t.Context(), tenant, digest, strings.NewReader(threeChunks))
			return err
		})
	}
	must(t, uploads.Wait())
	f.put(t, threeChunks)
	f.put(t, "")
	if n := f.chunks(t); n != 3 {
		t.Errorf("JetStream holds %d chunks, want 3", n)
	}
	f.expect(t, threeChunks)
	f.expect(t, "")
	if _, err := f.Stat(t.Context(), "rival", digest); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("another tenant got %v", err)
	}
}

func TestFailedUploadLeavesNothing(t *testing.T) {
	f, digest := newFixture(t), api.Digest([]byte(threeChunks))
	isMismatch := func(content string) bool {
		_, err := f.Put(t.Context(), tenant, digest, strings.NewReader(content))
		mismatch, ok := errors.AsType[*blobs.MismatchError](err)
		return ok && mismatch.Got == api.Digest([]byte(content))
	}
	if !isMismatch(threeChunks + "x") {
		t.Error("other content was not refused")
	}
	cut := io.MultiReader(strings.NewReader(threeChunks), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := f.Put(t.Context(), tenant, digest, cut); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an upload that broke off: %v", err)
	}
	if _, err := f.Stat(t.Context(), tenant, digest); !errors.Is(err, blobs.ErrNotFound) || f.chunks(t) != 0 {
		t.Errorf("got %v, and %d chunks are left", err, f.chunks(t))
	}
	if f.put(t, threeChunks); !isMismatch("other") {
		t.Error("other content under a known digest was not refused")
	}
}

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

func TestBytesThatTheLedgerDoesNotKnowAreDeletedAndNoOthers(t *testing.T) {
	f := newFixture(t)
	digest := f.put(t, "kept")
	must(t, f.Records.BeginObject(t.Context(), "uploading"))
	for _, name := range []string{"uploading", "stray"} {
		_, err := f.Objects.Write(t.Context(), name, strings.NewReader("some"))
		must(t, err)
	}
	must(t, f.DeleteStrays(t.Context()))
	left, err := f.Objects.List(t.Context())
	must(t, err)
	if _, err := f.Stat(t.Context(), tenant, digest); err != nil || len(left) != 2 || !slices.Contains(left, "uploading") {
		t.Errorf("%v are left, and the blob has the error %v", left, err)
	}
}
