// Package control is all that a caller can do with a fleet, apart from any protocol.
//
// Each method of Jobs, Batches, Sessions and the other types in Control takes the Caller. It
// checks that caller's rate, scope and quotas, writes the audit line, and fails only with an
// *api.Error. So a protocol has nothing to enforce, and cannot forget to.
package control

import (
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/telemetry"
)

// Control lists the types that protocols call.
type Control struct {
	Access       *Access
	Jobs         *Jobs
	Results      *Results
	Batches      *Batches
	Sessions     *Sessions
	SessionCalls *SessionCalls
	Snapshots    *Snapshots
	Blobs        *Blobs
	Storage      *Storage
	Images       *Images
	Templates    *Templates
	Fleet        *Fleet
	Tokens       *Tokens
}

// Publisher is told when the ledger has something to publish, so that it need not wait for its next pass.
type Publisher interface {
	ResultsDue()
	SessionEventsDue()
}

// Deps is what New shares out. Each type keeps only the parts that it uses.
type Deps struct {
	Access  *Access
	Quotas  *Quotas
	Keyring *auth.Keyring

	Ledger  *queue.Ledger
	Results *results.Store
	Blobs   blobs.Store
	Output  *joboutput.Reader
	Workers Workers
	// Nudge tells a worker that the ledger has news for it.
	Nudge func(incarnation string)

	Catalog    *catalog.Catalog
	ImageStore *catalog.ImageStore
	Capacity   *fleetstatus.Capacity
	Census     *fleetstatus.Census
	Publisher  Publisher
	Telemetry  *telemetry.Telemetry
	// Ping fails while Redis or NATS does not answer.
	Ping PingFunc
	// Stopping is closed to end all waits and streams.
	Stopping <-chan struct{}

	Retention    time.Duration
	Disuse       queue.Disuse
	MaxBlobBytes int64
	// SpoolDir keeps an uploaded image until it is known to be one.
	SpoolDir string
	NATS     NATSAccess
}

// New returns the types of one dispatcher.
func New(d Deps) *Control {
	submissions := telemetry.Must(d.Telemetry.Meter.Int64Counter("sandq.dispatcher.submissions",
		metric.WithDescription("Jobs that this dispatcher accepted, repeats included.")))
	admission := &admission{
		catalog: d.Catalog, quotas: d.Quotas, capacity: d.Capacity, sessions: d.Ledger.Sessions, snapshots: d.Ledger.Snapshots, blobs: d.Blobs,
	}
	presenter := &presenter{output: d.Output, census: d.Census}
	syncer := &sessionSyncer{ledger: d.Ledger, workers: d.Workers, publisher: d.Publisher, nudge: d.Nudge}
	return &Control{
		Access: d.Access,
		Jobs: &Jobs{
			access: d.Access, ledger: d.Ledger, admission: admission, presenter: presenter, census: d.Census, syncer: syncer,
			watcher: &jobWatcher{
				ledger: d.Ledger, results: d.Results, output: d.Output, presenter: presenter, tracer: d.Telemetry.Tracer, stopping: d.Stopping,
			},
			nudge: d.Nudge, publisher: d.Publisher, tracer: d.Telemetry.Tracer, submissions: submissions,
		},
		Results: &Results{access: d.Access, ledger: d.Ledger, presenter: presenter, stopping: d.Stopping},
		Batches: &Batches{
			access: d.Access, ledger: d.Ledger, admission: admission, rows: &rowChecker{admission: admission, blobs: d.Ledger.Blobs},
			pages: &resultPager{ledger: d.Ledger, presenter: presenter, retention: d.Retention},
			nudge: d.Nudge, publisher: d.Publisher, tracer: d.Telemetry.Tracer, submissions: submissions,
			retention: d.Retention, stopping: d.Stopping,
		},
		Sessions:     &Sessions{access: d.Access, ledger: d.Ledger, admission: admission, syncer: syncer, publisher: d.Publisher, disuse: d.Disuse},
		SessionCalls: &SessionCalls{access: d.Access, ledger: d.Ledger, catalog: d.Catalog, syncer: syncer, stopping: d.Stopping},
		Snapshots:    &Snapshots{access: d.Access, ledger: d.Ledger, admission: admission, syncer: syncer, workers: d.Workers, retention: d.Retention, disuse: d.Disuse},
		Blobs:        &Blobs{access: d.Access, store: d.Blobs, capacity: d.Capacity, maxBytes: d.MaxBlobBytes},
		Storage:      &Storage{access: d.Access, ledger: d.Ledger, quotas: d.Quotas},
		Images: &Images{
			access: d.Access, ledger: d.Ledger, blobs: d.Blobs, catalog: d.Catalog, store: d.ImageStore,
			maxBytes: d.MaxBlobBytes, spoolDir: d.SpoolDir,
		},
		Templates: &Templates{access: d.Access, catalog: d.Catalog},
		Fleet:     &Fleet{access: d.Access, ledger: d.Ledger, census: d.Census, ping: d.Ping, nudge: d.Nudge},
		Tokens:    &Tokens{access: d.Access, keyring: d.Keyring, quotas: d.Quotas, nats: d.NATS},
	}
}
