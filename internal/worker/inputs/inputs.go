// Package inputs brings a job's blobs to the worker, and keeps them there while the job needs them.
package inputs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/blobs/chunked"
	"github.com/sandq/sandq/internal/queue"
)

// UnusableError is about an input that no worker could use.
type UnusableError struct{ Cause *api.Error }

func (e *UnusableError) Error() string { return e.Cause.Error() }

// Set is the inputs of one job. It needs a Release.
type Set struct {
	cache          *blobs.Cache
	tenant         string
	beforeDownload func(context.Context) error
	held           map[string]*blobs.Cached
}

// NewSet returns an empty set, which calls beforeDownload whenever it must wait for a blob.
// An error of that is passed on.
func NewSet(cache *blobs.Cache, tenant string, beforeDownload func(context.Context) error) *Set {
	return &Set{cache: cache, tenant: tenant, beforeDownload: beforeDownload}
}

// FetchSpec returns the job's whole spec, once all its blobs are on this machine.
func (s *Set) FetchSpec(ctx context.Context, encoded []byte) (*queue.Spec, error) {
	spec, err := decodeSpec(encoded)
	if err == nil && spec.Whole != "" { // a large spec is itself a blob
		spec, err = s.fetchStoredSpec(ctx, spec.Whole)
	}
	if err != nil {
		return nil, err
	}
	if spec.CaseSet != "" {
		cases, err := s.fetchStoredSpec(ctx, spec.CaseSet)
		if err != nil {
			return nil, err
		}
		spec.AddCaseSet(cases)
	}
	for _, digest := range spec.Blobs() {
		fetch := s.Fetch
		if digest == spec.Snapshot {
			fetch = s.FetchSnapshot
		}
		if err := fetch(ctx, digest); err != nil {
			return nil, err
		}
	}
	for i, c := range spec.Cases {
		if c.Expected != nil && s.Size(c.Expected) > api.MaxExpectedBytes {
			return nil, &UnusableError{api.Exceeded(api.CaseField(i)+"expected_blob", api.MaxExpectedBytes, "is above the limit of %d bytes", api.MaxExpectedBytes)}
		}
	}
	return spec, nil
}

func (s *Set) fetchStoredSpec(ctx context.Context, digest string) (*queue.Spec, error) {
	if err := s.Fetch(ctx, digest); err != nil {
		return nil, err
	}
	encoded, err := s.Read(&queue.Content{Blob: digest})
	if err != nil {
		return nil, explain(digest, err)
	}
	return decodeSpec(encoded)
}

func decodeSpec(encoded []byte) (*queue.Spec, error) {
	spec, err := queue.DecodeSpec(encoded)
	if err != nil {
		return nil, api.NewError(api.CodeInputUnavailable, "cannot read the job: %v", err)
	}
	return spec, nil
}

// Fetch adds a blob to the set. Its error is an outage, an *UnusableError or an *api.Error.
func (s *Set) Fetch(ctx context.Context, digest string) error {
	return s.hold(ctx, digest, digest, func() (*blobs.Cached, error) { return s.cache.Get(ctx, s.tenant, digest) })
}

// FetchSnapshot is Fetch for the blob of a snapshot. Its content is then that of all the snapshot's chunks.
func (s *Set) FetchSnapshot(ctx context.Context, digest string) error {
	name := "snapshot " + digest
	return s.hold(ctx, digest, name, func() (*blobs.Cached, error) {
		return s.cache.GetAs(ctx, s.tenant, name, func(ctx context.Context, store blobs.Store) (io.ReadCloser, error) {
			return chunked.Open(ctx, store.Parts(s.tenant), digest, backend.Temporary)
		})
	})
}

// hold adds what the cache has, or will have after get, under a name.
func (s *Set) hold(ctx context.Context, digest, name string, get func() (*blobs.Cached, error)) error {
	if s.held[digest] != nil {
		return nil
	}
	if !s.cache.Has(s.tenant, name) {
		if err := s.beforeDownload(ctx); err != nil {
			return err
		}
	}
	cached, err := get()
	if err != nil {
		return explain(digest, err)
	}
	if s.held == nil {
		s.held = map[string]*blobs.Cached{}
	}
	s.held[digest] = cached
	return nil
}

func explain(digest string, err error) error {
	if backend.Temporary(err) {
		return err
	}
	failure := api.NewError(api.CodeInputUnavailable, "cannot read blob %s: %v", digest, err)
	_, damaged := errors.AsType[*blobs.MismatchError](err)
	if damaged || errors.Is(err, blobs.ErrNotFound) {
		return &UnusableError{failure}
	}
	return failure
}

// Open returns a reader of content that is inline or has been fetched.
func (s *Set) Open(content *queue.Content) (io.ReadCloser, error) {
	if content.Blob != "" {
		return os.Open(s.held[content.Blob].Path)
	}
	return io.NopCloser(bytes.NewReader(content.Data)), nil
}

// Read returns all of such content.
func (s *Set) Read(content *queue.Content) ([]byte, error) {
	if content.Blob != "" {
		return os.ReadFile(s.held[content.Blob].Path)
	}
	return content.Data, nil
}

// Size returns the length of such content.
func (s *Set) Size(content *queue.Content) int64 {
	if content.Blob != "" {
		return s.held[content.Blob].Size
	}
	return int64(len(content.Data))
}

// Release lets the cache evict the blobs.
func (s *Set) Release() {
	for _, cached := range s.held {
		cached.Release()
	}
	s.held = nil
}
