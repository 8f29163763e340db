package control

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// memory stands in for the ledger and the blob store.
type memory struct {
	mu        sync.Mutex
	revisions map[string]template.Revision
	snapshots map[string]*queue.Snapshot
	blobs     map[string][]byte
}

func (m *memory) Revision(_ context.Context, id string) (*template.Revision, error) {
	if revision, found := m.revisions[id]; found {
		return &revision, nil
	}
	return nil, queue.ErrNotFound
}

func (m *memory) StoreRevision(_ context.Context, revision template.Revision) error {
	m.revisions[revision.ID] = revision
	return nil
}

func (m *memory) Use(_ context.Context, ref queue.Ref) (*queue.Snapshot, error) {
	if snapshot, found := m.snapshots[ref.ID]; found {
		return snapshot, nil
	}
	return nil, queue.ErrNotFound
}

func (m *memory) Put(_ context.Context, digest string, content blobs.Content, _ queue.BlobPurpose) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, err := io.ReadAll(content.Reader)
	m.blobs[digest] = data
	return int64(len(data)), err
}

func (m *memory) Missing(_ context.Context, _ string, digests []string) (map[string]bool, error) {
	missing := map[string]bool{}
	for _, digest := range digests {
		if m.blobs[digest] == nil {
			missing[digest] = true
		}
	}
	return missing, nil
}

type noImports struct{}

func (noImports) Get(context.Context, string) (api.Image, error) {
	return api.Image{}, queue.ErrNotFound
}

type noSessions struct{}

func (noSessions) Get(context.Context, queue.Ref) (*queue.SessionRecord, error) {
	return nil, queue.ErrNotFound
}

// instantPinner gives every template the same image, apart from the template "broken".
type instantPinner struct{}

func (instantPinner) Pin(_ context.Context, t *template.Template, _ image.Pinned, _ *template.Revision) (*template.Revision, error) {
	if t.Name == "broken" {
		return nil, errors.New("its packages are gone")
	}
	return new(t.Pin(image.Pinned{Archive: api.Digest(nil)})), nil
}

func (instantPinner) PruneCache(map[string]template.Template) {}

// scopeTokens takes a list of scopes for a token of the tenant "team".
type scopeTokens struct{}

func (scopeTokens) Identify(_ context.Context, token string) (auth.Identity, error) {
	return auth.Identity{Tenant: "team", TokenID: "t1", Scopes: strings.Fields(token)}, nil
}

// fixture is access and admission over a config file, with no server behind them.
type fixture struct {
	t         *testing.T
	stores    *memory
	access    *Access
	admission *admission
	log       bytes.Buffer
}

func newFixture(t *testing.T, config string) *fixture {
	f := &fixture{t: t, stores: &memory{revisions: map[string]template.Revision{}, snapshots: map[string]*queue.Snapshot{}, blobs: map[string][]byte{}}}
	file := f.parse(config)
	templates := catalog.New(file.Templates, instantPinner{}, f.stores, noImports{}, slog.New(slog.DiscardHandler))
	templates.Start()
	t.Cleanup(templates.Close)
	quotas := NewQuotas(file.Tenants)
	f.access = NewAccess(scopeTokens{}, quotas, slog.New(slog.NewTextHandler(&f.log, nil)), slog.LevelInfo)
	f.admission = &admission{
		catalog: templates, quotas: quotas, capacity: new(fleetstatus.Capacity),
		sessions: noSessions{}, snapshots: f.stores, blobs: f.stores,
	}
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) parse(config string) *template.File {
	f.t.Helper()
	path := filepath.Join(f.t.TempDir(), "config.yaml")
	f.must(os.WriteFile(path, []byte(config), 0o600))
	file, err := template.LoadFile(path)
	f.must(err)
	return file
}

func (f *fixture) reload(config string) {
	f.t.Helper()
	file := f.parse(config)
	f.admission.quotas.SetTenants(file.Tenants)
	f.admission.catalog.Replace(file.Templates)
}

func (f *fixture) caller(scopes ...string) *Caller {
	caller, err := f.access.Authenticate(f.t.Context(), strings.Join(scopes, " "), "192.0.2.1:5")
	f.must(err)
	return caller
}

// admit takes a valid job as far as the ledger's door.
func (f *fixture) admit(request api.JobRequest) (*queue.NewJob, error) {
	f.t.Helper()
	if refusal := request.Validate(); refusal != nil {
		f.t.Fatal(refusal)
	}
	caller := f.caller(api.Scopes()...)
	f.must(f.access.Authorize(caller, SubmitJob))
	return f.admission.admitJob(f.t.Context(), caller, queue.Ref{Tenant: caller.Tenant(), ID: "job"}, &request, false)
}

// origin returns that of a session which is made now, and keeps its files as the snapshot "saved".
func (f *fixture) origin(name string, spec queue.SessionSpec) origin {
	f.t.Helper()
	entry, refusal := f.admission.catalog.Find("team", name)
	if refusal != nil {
		f.t.Fatal(refusal)
	}
	revision, err := f.admission.catalog.RevisionFor(f.t.Context(), entry, "")
	f.must(err)
	f.must(f.stores.StoreRevision(f.t.Context(), *revision))
	spec.Revision = revision.ID
	snapshot := &queue.Snapshot{Template: name, Spec: spec}
	snapshot.Spec.Snapshot = api.Digest([]byte("files"))
	f.stores.snapshots["saved"] = snapshot
	return origin{template: name, spec: spec}
}

// verdict returns "ok", or the code that a caller gets for an error.
func verdict(err error) api.Code {
	if err == nil {
		return "ok"
	}
	return explain(context.Background(), slog.New(slog.DiscardHandler), err).Code
}
