package saver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sandq/sandq/internal/blobs/chunked"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// memoryStore can lose its blobs, and refuse new ones.
type memoryStore struct {
	blobs   sync.Map
	refusal error
}

func (s *memoryStore) Open(_ context.Context, digest string) (io.ReadCloser, error) {
	data, found := s.blobs.Load(digest)
	if !found {
		return nil, queue.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(data.([]byte))), nil
}

func (s *memoryStore) Has(_ context.Context, digest string) (bool, error) {
	_, found := s.blobs.Load(digest)
	return found, nil
}

func (s *memoryStore) Put(_ context.Context, digest string, data []byte, _ queue.Urgency) (bool, error) {
	if s.refusal != nil {
		return false, s.refusal
	}
	_, had := s.blobs.LoadOrStore(digest, bytes.Clone(data))
	return !had, nil
}

func (s *memoryStore) Link(context.Context, string, []string) error { return nil }
func (s *memoryStore) Abandon(context.Context, []string) error      { return nil }

// fakeCell has segments whose stamps are their content.
type fakeCell struct {
	segments []string
	// afterReading is called after each reading during which the session runs.
	afterReading func()
	read         []string
	freezes      int
}

func (c *fakeCell) HoldJobs(context.Context) func() { return func() {} }

func (c *fakeCell) Snapshot(_ context.Context, w runner.SnapshotWriter, mode runner.SnapshotMode) (err error) {
	known := w.Known()
	for _, segment := range c.segments {
		if slices.Contains(known, segment) {
			_, err = w.Reuse(segment)
		} else if err = w.Begin(segment); err == nil {
			c.read = append(c.read, segment)
			_, err = io.WriteString(w, segment)
		}
		if err != nil {
			return err
		}
	}
	if mode != runner.WhileRunning {
		c.freezes++
	} else if c.afterReading != nil {
		c.afterReading()
	}
	return nil
}

type fixture struct {
	fakeCell
	t     *testing.T
	store *memoryStore
	saver *Saver
}

func newFixture(t *testing.T, segments ...string) *fixture {
	store := new(memoryStore)
	return &fixture{fakeCell: fakeCell{segments: segments}, t: t, store: store, saver: New(store, "team", NewMemory())}
}

// save checks what the save has stored, which segments it has read, and how often it has frozen the session.
func (f *fixture) save(method Method, wantStored, wantRead string, wantFreezes int) {
	f.t.Helper()
	f.read, f.freezes = nil, 0
	var stored []byte
	err := f.saver.Save(f.t.Context(), f, method, queue.NewWork, func(result Result) error {
		frames, err := chunked.Open(f.t.Context(), f.store, result.Files.Digest, func(error) bool { return false })
		if err != nil {
			return err
		}
		defer frames.Close()
		content, err := zstd.NewReader(frames)
		if err != nil {
			return err
		}
		defer content.Close()
		stored, err = io.ReadAll(content)
		return err
	})
	if read := strings.Join(f.read, ""); err != nil || string(stored) != wantStored || read != wantRead || f.freezes != wantFreezes {
		f.t.Fatalf("stored %q, read %q, froze %d times, %v; want %q, %q and %d", stored, read, f.freezes, err, wantStored, wantRead, wantFreezes)
	}
}

func TestACheckpointReadsOnlyChangesAndFreezesNoQuietSession(t *testing.T) {
	f := newFixture(t, "a", "b", "c")
	f.save(Checkpoint, "abc", "abc", 0)
	f.segments = []string{"a", "B"}
	f.save(Checkpoint, "aB", "B", 0)
	f.save(Final, "aB", "", 1)
}

func TestACheckpointOfChangingFilesEndsWithTheSessionFrozen(t *testing.T) {
	f := newFixture(t, "a")
	f.afterReading = func() { f.segments = append(f.segments, strings.Repeat("x", len(f.segments))) }
	f.save(Checkpoint, "axxx", "axxx", 1)
}

func TestASaveReadsAgainWhatHasGoneFromTheStore(t *testing.T) {
	f := newFixture(t, "a", "b")
	f.save(Checkpoint, "ab", "ab", 0)
	f.store.blobs.Clear()
	f.save(Final, "ab", "ab", 2)
}

func TestASaveThatTheStoreRefusesIsNeitherRecordedNorRemembered(t *testing.T) {
	for _, method := range []Method{Checkpoint, Snapshot, Final} {
		f := newFixture(t, "a", "b")
		f.store.refusal = errors.New("no room")
		err := f.saver.Save(t.Context(), f, method, queue.NewWork, func(Result) error {
			t.Error("it was recorded")
			return nil
		})
		if !errors.Is(err, f.store.refusal) {
			t.Errorf("method %d: got %v", method, err)
		}
		f.store.refusal = nil
		f.save(Final, "ab", "ab", 1)
	}
}
