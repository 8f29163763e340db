//go:build linux

package chunked_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/blobs/chunked"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = testenv.Must

// fixture is one tenant's part of a real store.
type fixture struct {
	*backend.Backend
	t      *testing.T
	tenant string
	parts  blobs.Parts
	// reserved counts the chunks that have memory.
	reserved atomic.Int64
}

// TestChunked gives each of its tests a tenant of its own, on the same servers.
func TestChunked(t *testing.T) {
	b, err := backend.Connect(t.Context(), backend.Config{RedisURL: testenv.StartRedis(t).URL(), NATSURL: testenv.StartNATS(t).URL()}, testenv.Logger(t))
	must(t, err)
	t.Cleanup(b.Close)
	must(t, b.Bus.JetStream.EnsureStreams(t.Context(), bus.Streams{OutputAge: time.Hour, ResultAge: time.Hour, Bytes: 256 << 20}))
	for name, test := range map[string]func(*fixture){
		"a small change stores little":             smallChangeStoresLittle,
		"a tall tree is read and freed":            tallTreeIsReadAndFreed,
		"reused chunks must exist":                 reusedChunksMustExist,
		"a missing or damaged part is an error":    missingOrDamagedPartIsAnError,
		"a failure that may pass is tried again":   passingFailureIsTriedAgain,
		"a stream of one blob opens":               streamOfOneBlobOpens,
		"a write without room leaves nothing kept": writeWithoutRoomLeavesNothing,
	} {
		t.Run(name, func(t *testing.T) {
			tenant := strings.ReplaceAll(name, " ", "-")
			f := &fixture{Backend: b, t: t, tenant: tenant, parts: b.Blobs.Parts(tenant)}
			test(f)
			if n := f.reserved.Load(); n != 0 {
				t.Errorf("%d chunks still have memory", n)
			}
		})
	}
}

// noise returns bytes that do not compress, and that are the same on every run.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (f *fixture) writer() *chunked.Writer {
	return chunked.NewWriter(f.t.Context(), chunked.Options{Store: f.parts, Urgency: queue.NewWork, Reserve: func(context.Context) (func(), error) {
		f.reserved.Add(1)
		return func() { f.reserved.Add(-1) }, nil
	}})
}

// write stores a stream with a cut after each segment. It also returns its chunks, and the blobs that are new.
func (f *fixture) write(segments ...[]byte) (top chunked.Part, chunks []*chunked.Part, stored []string) {
	f.t.Helper()
	w := f.writer()
	for _, segment := range segments {
		_, err := w.Write(segment)
		must(f.t, err)
		more, err := w.Cut()
		must(f.t, err)
		chunks = append(chunks, more...)
	}
	top, err := w.Finish()
	must(f.t, err)
	return top, chunks, w.Stored()
}

func (f *fixture) read(store chunked.Store, digest string) ([]byte, error) {
	frames, err := chunked.Open(f.t.Context(), store, digest, queue.Temporary)
	if err != nil {
		return nil, err
	}
	defer frames.Close()
	plain, err := zstd.NewReader(frames, zstd.WithDecoderConcurrency(1))
	must(f.t, err)
	defer plain.Close()
	return io.ReadAll(plain)
}

func (f *fixture) expect(digest string, want []byte) {
	f.t.Helper()
	if got, err := f.read(f.parts, digest); err != nil || !bytes.Equal(got, want) {
		f.t.Fatalf("read %d bytes (%v), which are not the %d that were written", len(got), err, len(want))
	}
}

// storedBytes returns what the tenant is charged for after a sweep.
func (f *fixture) storedBytes() int64 {
	f.t.Helper()
	must(f.t, f.Ledger.Retention.Sweep(f.t.Context(), time.Hour))
	must(f.t, f.Blobs.Objects.EmptyTrash(f.t.Context()))
	levels, err := f.Ledger.Objects.Levels(f.t.Context())
	must(f.t, err)
	return levels.Stored[f.tenant]
}

func (f *fixture) expectAllFreed(digests []string) {
	f.t.Helper()
	must(f.t, f.parts.Abandon(f.t.Context(), digests))
	if left := f.storedBytes(); left != 0 {
		f.t.Fatalf("%d bytes are still stored", left)
	}
}

func smallChangeStoresLittle(f *fixture) {
	data := noise(8 << 20)
	first, chunks, _ := f.write(data)
	f.expect(first.Digest, data)
	before := f.storedBytes()
	if len(chunks) < 8 || first.Size < int64(len(data)) || first.Size > before {
		f.t.Fatalf("%d bytes became %d chunks of %d bytes, and %d are stored", len(data), len(chunks), first.Size, before)
	}

	w := f.writer()
	for piece := range slices.Chunk(data, 10_007) {
		_, err := w.Write(piece)
		must(f.t, err)
	}
	if again, err := w.Finish(); err != nil || again != first || len(w.Stored()) != 0 {
		f.t.Fatalf("the same bytes in small writes became %v (%v) and stored %d blobs, want %v and none", again, err, len(w.Stored()), first)
	}

	changed := slices.Insert(slices.Clone(data), 1<<20, []byte("this moves all that follows")...)
	second, _, stored := f.write(changed)
	f.expect(second.Digest, changed)
	if grown := f.storedBytes() - before; len(stored) > 4 || grown > 2<<20 {
		f.t.Fatalf("the change stored %d blobs of %d bytes", len(stored), grown)
	}

	must(f.t, f.parts.Abandon(f.t.Context(), []string{first.Digest}))
	f.storedBytes()
	if has, err := f.parts.Has(f.t.Context(), first.Digest); has || err != nil {
		f.t.Fatalf("the first stream is still there (%v)", err)
	}
	f.expect(second.Digest, changed)
}

// tallTreeIsReadAndFreed has more chunks than one index or one round takes, and has each many times.
func tallTreeIsReadAndFreed(f *fixture) {
	var segments [][]byte
	for i := range 3 * queue.MaxParts {
		segments = append(segments, fmt.Appendf(nil, "segment %d\n", i%7))
	}
	top, _, stored := f.write(segments...)
	f.expect(top.Digest, bytes.Join(segments, nil))

	unread, err := chunked.Open(f.t.Context(), f.parts, top.Digest, queue.Temporary)
	must(f.t, err)
	must(f.t, unread.Close())

	before := f.storedBytes()
	must(f.t, f.parts.Abandon(f.t.Context(), slices.DeleteFunc(stored, func(digest string) bool { return digest == top.Digest })))
	if after := f.storedBytes(); after != before {
		f.t.Fatalf("the top kept %d of its %d bytes", after, before)
	}
	f.expectAllFreed([]string{top.Digest})
}

func reusedChunksMustExist(f *fixture) {
	_, chunks, stored := f.write([]byte("one "), []byte("two "))
	reuse := func(trusted map[string]bool) (*chunked.Writer, chunked.Part, error) {
		w := f.writer()
		w.Trusted = trusted
		reuseErr := w.Reuse(chunks[1:])
		_, writeErr := w.Write([]byte("three"))
		top, err := w.Finish()
		return w, top, errors.Join(reuseErr, writeErr, err)
	}
	w, top, err := reuse(nil)
	must(f.t, err)
	f.expect(top.Digest, []byte("two three"))

	f.expectAllFreed(append(stored, w.Stored()...))
	for _, trusted := range []map[string]bool{nil, {chunks[1].Digest: true}} {
		if _, _, err := reuse(trusted); !errors.Is(err, chunked.ErrMissing) {
			f.t.Fatalf("with the trusted chunks %v: %v, want %v", trusted, err, chunked.ErrMissing)
		}
	}
}

// replace makes a blob's record name an object with other content, as a store that has damaged it would.
func (f *fixture) replace(digest string, content []byte) queue.Blob {
	f.t.Helper()
	ctx := f.t.Context()
	old, err := f.Ledger.Blobs.Get(ctx, f.tenant, digest)
	must(f.t, err)
	object, err := f.Blobs.Objects.Write(ctx, blobs.Content{Tenant: f.tenant, Reader: bytes.NewReader(content), Size: int64(len(content)), Urgency: queue.NewWork})
	must(f.t, err)
	must(f.t, f.Ledger.Blobs.Commit(ctx, f.tenant, digest, object, old.Object, queue.BlobPurpose{Kind: queue.BlobTemporary}))
	return object
}

func (f *fixture) raw(digest string) []byte {
	f.t.Helper()
	content, err := f.parts.Open(f.t.Context(), digest)
	must(f.t, err)
	defer content.Close()
	data, err := io.ReadAll(content)
	must(f.t, err)
	return data
}

func missingOrDamagedPartIsAnError(f *fixture) {
	segments := [][]byte{[]byte("one "), []byte("two "), []byte("six")}
	top, chunks, _ := f.write(segments...)
	other, _, _ := f.write(segments[:2]...)
	// Each gets content that is sound in itself, so only its digest can tell.
	for digest, impostor := range map[string]string{chunks[1].Digest: chunks[0].Digest, chunks[2].Digest: chunks[0].Digest, top.Digest: other.Digest} {
		object := f.replace(digest, f.raw(impostor))
		_, err := f.read(f.parts, top.Digest)
		if _, damaged := errors.AsType[*blobs.MismatchError](err); !damaged {
			f.t.Fatalf("with a damaged part: %v", err)
		}

		must(f.t, f.Ledger.Blobs.Commit(f.t.Context(), f.tenant, digest, queue.Blob{Object: object.Object + "-gone", Size: object.Size}, object.Object, queue.BlobPurpose{Kind: queue.BlobTemporary}))
		if _, err := f.read(f.parts, top.Digest); !errors.Is(err, blobs.ErrNotFound) {
			f.t.Fatalf("with a missing part: %v", err)
		}

		if _, _, stored := f.write(segments...); !slices.Equal(stored, []string{digest}) {
			f.t.Fatalf("the next save stored %v, want only %s", stored, digest)
		}
		f.expect(top.Digest, []byte("one two six"))
	}
	if _, err := f.read(f.parts, api.Digest(nil)); !errors.Is(err, blobs.ErrNotFound) {
		f.t.Fatalf("with a stream that was never stored: %v", err)
	}
}

// flaky fails the first fetch of one part.
type flaky struct {
	chunked.Store
	digest string
	failed atomic.Bool
}

func (s *flaky) Open(ctx context.Context, digest string) (io.ReadCloser, error) {
	if digest == s.digest && !s.failed.Swap(true) {
		return nil, queue.ErrUnavailable
	}
	return s.Store.Open(ctx, digest)
}

func passingFailureIsTriedAgain(f *fixture) {
	top, chunks, _ := f.write([]byte("one "), []byte("two"))
	store := &flaky{Store: f.parts, digest: chunks[0].Digest}
	if got, err := f.read(store, top.Digest); err != nil || string(got) != "one two" || !store.failed.Load() {
		f.t.Fatalf("read %q (%v) after a failure: %t", got, err, store.failed.Load())
	}
}

// streamOfOneBlobOpens also has a snapshot of format 1, which is one zstd blob of any size.
func streamOfOneBlobOpens(f *fixture) {
	top, _, stored := f.write([]byte("x"))
	if !slices.Equal(stored, []string{top.Digest}) {
		f.t.Fatalf("one byte stored %d blobs", len(stored))
	}
	f.expect(top.Digest, []byte("x"))

	data := noise(5 << 20)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	must(f.t, err)
	whole := encoder.EncodeAll(data, nil)
	content := blobs.Content{Tenant: f.tenant, Reader: bytes.NewReader(whole), Size: int64(len(whole)), Urgency: queue.NewWork}
	_, err = f.Blobs.Put(f.t.Context(), api.Digest(whole), content, queue.BlobPurpose{Kind: queue.BlobTemporary})
	must(f.t, err)
	f.expect(api.Digest(whole), data)
}

func writeWithoutRoomLeavesNothing(f *fixture) {
	must(f.t, f.Ledger.Shares.Set(f.t.Context(), map[string]queue.Share{f.tenant: {Weight: 1, MaxStoredMB: 2}}))
	w := f.writer()
	_, writeErr := w.Write(noise(4 << 20))
	if _, err := w.Finish(); !blobs.IsLackOfRoom(err) {
		f.t.Fatalf("Write returned %v, and Finish %v, want a lack of room", writeErr, err)
	}
	f.expectAllFreed(w.Stored())
}
