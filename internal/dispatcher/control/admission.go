package control

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
)

// admission decides whether the fleet takes new work, by the template's policy, the tenant's
// quotas, and the free space in Redis and NATS. It turns a request into the record for the ledger.
type admission struct {
	catalog  *catalog.Catalog
	quotas   *Quotas
	capacity *fleetstatus.Capacity

	sessions  sessionReader
	snapshots snapshotUser
	blobs     blobWriter
}

type sessionReader interface {
	Get(ctx context.Context, ref queue.Ref) (*queue.SessionRecord, error)
}

type snapshotUser interface {
	Use(ctx context.Context, ref queue.Ref) (*queue.Snapshot, error)
}

type blobWriter interface {
	Put(ctx context.Context, digest string, content blobs.Content, purpose queue.BlobPurpose) (int64, error)
}

// inputsAtOnce bounds the inputs of one request that are being stored together.
const inputsAtOnce = 8

func (a *admission) policy(tenant string) policy { return policy{a.catalog, tenant} }

// admitJob returns the job for a valid request, once what is too large for Redis is stored as blobs.
func (a *admission) admitJob(ctx context.Context, caller *Caller, ref queue.Ref, request *api.JobRequest, buffered bool) (*queue.NewJob, error) {
	if caller.overRate != nil {
		return nil, caller.overRate
	}
	if refusal := a.quotas.allowPriority(ref.Tenant, request.Priority); refusal != nil {
		return nil, refusal
	}
	from, err := a.originOf(ctx, ref.Tenant, request.Session, request.Snapshot)
	if err != nil {
		return nil, err
	}
	planned, refusal := a.policy(ref.Tenant).plan(*request, from)
	if refusal != nil {
		return nil, refusal
	}
	job, large, err := a.newJob(ctx, planned, fingerprint.Job(request), buffered)
	if err != nil {
		return nil, err
	}
	job.Ref = ref
	if err := a.allowOutput(ref.Tenant); err != nil {
		return nil, err
	}
	if err := a.capacity.AdmitRecord(ref.Tenant, job.Group, job.Bytes()+fleetstatus.RecordBytes); err != nil {
		return nil, err
	}
	return job, a.store(ctx, ref.Tenant, large)
}

// admittedRows is what the ledger needs to append rows to a batch.
type admittedRows struct {
	rows []queue.NewRow
	// terms are the templates, policies and priorities that the rows were admitted under. A retry checks them again.
	terms map[queue.Terms]bool
}

// rowFailure is an error that belongs to one row of a request.
type rowFailure struct {
	error
	line int64
}

func (f rowFailure) Unwrap() error { return f.error }

// admitRows is admitJob for rows that have passed their checks. It empties them, as their requests may be large.
// It takes rows that have no room for their output yet, as long as their inputs fit. They wait, and their caller
// can go on to read and delete results.
func (a *admission) admitRows(ctx context.Context, caller *Caller, batch *queue.Batch, rows []*Row) (admittedRows, error) {
	admitted := admittedRows{rows: make([]queue.NewRow, len(rows)), terms: map[queue.Terms]bool{}}
	if len(rows) == 0 {
		return admitted, nil
	}
	if caller.overRate != nil {
		return admitted, caller.overRate
	}
	allLarge, bytesByGroup := largeInputs{}, map[string]int{}
	for i, row := range rows {
		const buffered = true // a batch's results are read once they are final
		job, large, err := a.newJob(ctx, row.plan, row.fingerprint, buffered)
		if err != nil {
			return admitted, rowFailure{err, row.Line}
		}
		maps.Copy(allLarge, large)
		bytesByGroup[job.Group] += job.Bytes() + fleetstatus.RecordBytes
		if ofBatch := api.Seconds(batch.Head.RetentionS); ofBatch > 0 {
			job.Retention = min(cmp.Or(job.Retention, ofBatch), ofBatch)
		}
		terms := queue.Terms{Template: job.Head.Template, Revision: job.Revision, Policy: row.plan.entry.PolicyStamp, High: job.Priority == api.PriorityHigh}
		terms.FromSnapshot = row.Job.Snapshot != ""
		if image.IsImport(row.Job.Image) {
			terms.Import = row.Job.Image
		}
		admitted.terms[terms] = true
		admitted.rows[i] = queue.NewRow{Line: row.Line, Job: job}
		*row = Row{}
	}
	for group, size := range bytesByGroup {
		if err := a.capacity.AdmitRecord(caller.Tenant(), group, size); err != nil {
			return admitted, err
		}
	}
	return admitted, a.store(ctx, caller.Tenant(), allLarge)
}

// admitBatch allows a new batch with these defaults.
func (a *admission) admitBatch(caller *Caller, defaults *api.BatchDefaults) error {
	if caller.overRate != nil {
		return caller.overRate
	}
	if refusal := a.policy(caller.Tenant()).checkBatchDefaults(defaults); refusal != nil {
		return refusal
	}
	if err := a.allowOutput(caller.Tenant()); err != nil {
		return err
	}
	return a.capacity.AdmitRecord(caller.Tenant(), "", fleetstatus.RecordBytes)
}

// allowOutput refuses a tenant that has no room left in the store.
func (a *admission) allowOutput(tenant string) error {
	return a.capacity.AdmitOutput(tenant, int64(a.quotas.of(tenant).MaxStoredMB))
}

// admitRetry allows new jobs for some rows of a batch that were admitted on these terms.
func (a *admission) admitRetry(ctx context.Context, tenant string, allTerms []queue.Terms, rows int) error {
	for _, terms := range allTerms {
		if terms.High {
			if refusal := a.quotas.allowPriority(tenant, api.PriorityHigh); refusal != nil {
				return refusal
			}
		}
		if err := a.policy(tenant).checkTerms(ctx, terms); err != nil {
			return err
		}
	}
	return a.capacity.AdmitRecord(tenant, "", rows*fleetstatus.RecordBytes)
}

// admitSession allows a new session, and fills in wanted from its template.
func (a *admission) admitSession(ctx context.Context, caller *Caller, wanted *queue.NewSession, request *api.SessionRequest, from origin) error {
	if caller.overRate != nil {
		return caller.overRate
	}
	asJob := api.JobRequest{Template: request.Template, Image: request.Image, Env: request.Env, User: request.User, Limits: request.Limits}
	planned, refusal := a.policy(caller.Tenant()).plan(asJob, from)
	if refusal != nil {
		return refusal
	}
	revision, err := a.revisionOf(ctx, planned)
	if err != nil {
		return err
	}
	r, t := &planned.request, &planned.entry.Template
	wanted.Template, wanted.Group, wanted.Lifetime = t.Name, t.Group, request.Lifetime
	wanted.FilesSize = from.filesSize
	wanted.Head = queue.SessionHead{Snapshot: request.Snapshot, Labels: request.Labels, Limits: queue.Limits(r.Limits.Or(t.Limits))}
	wanted.Spec = queue.SessionSpec{Revision: revision, Image: r.Image, Snapshot: from.spec.Snapshot, Env: r.Env, User: r.User, Limits: queue.Limits(r.Limits)}
	return a.capacity.AdmitRecord(caller.Tenant(), t.Group, wanted.Bytes()+fleetstatus.RecordBytes)
}

// admitSnapshot allows a copy of a session's files to be stored.
func (a *admission) admitSnapshot(ctx context.Context, caller *Caller, session origin) error {
	tenant := caller.Tenant()
	if entry, _ := a.catalog.Find(tenant, session.template); entry != nil && entry.Template.Lacks(template.FeatureSnapshots) {
		return entry.Template.Require(template.FeatureSnapshots)
	}
	if err := cmp.Or(caller.overRate, a.allowOutput(tenant), a.capacity.AdmitRecord(tenant, "", fleetstatus.RecordBytes)); err != nil {
		return err
	}
	return a.policy(tenant).checkOrigin(ctx, session, "session")
}

// originOf looks up the session or snapshot that a request names, if any, and checks that it is still allowed.
func (a *admission) originOf(ctx context.Context, tenant, sessionID, snapshotID string) (origin, error) {
	switch {
	case sessionID != "":
		session, err := liveSession(ctx, a.sessions, queue.Ref{Tenant: tenant, ID: sessionID})
		if err != nil {
			return origin{}, err
		}
		from := sessionOrigin(session)
		from.spec.Snapshot = "" // the session has those files already
		return from, a.policy(tenant).checkOrigin(ctx, from, "session")
	case snapshotID != "":
		snapshot, err := a.snapshots.Use(ctx, queue.Ref{Tenant: tenant, ID: snapshotID})
		if err != nil {
			return origin{}, explainSnapshot(snapshotID, err)
		}
		from := snapshotOrigin(snapshot)
		return from, a.policy(tenant).checkOrigin(ctx, from, "snapshot")
	}
	return origin{}, nil
}

// revisionOf returns the revision of a plan's origin, or else its template's present one.
func (a *admission) revisionOf(ctx context.Context, p *plan) (string, error) {
	if p.origin.spec.Revision != "" {
		return p.origin.spec.Revision, nil
	}
	revision, err := a.catalog.RevisionFor(ctx, p.entry, p.request.Image)
	if err != nil {
		return "", err
	}
	return revision.ID, nil
}

func (a *admission) newJob(ctx context.Context, p *plan, fingerprint string, buffered bool) (*queue.NewJob, largeInputs, error) {
	revision, err := a.revisionOf(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	r, t := &p.request, &p.entry.Template
	job := &queue.NewJob{
		Fingerprint: fingerprint, Group: t.Group, Revision: revision, Session: r.Session, Background: r.Background, Parallel: r.Parallel, MustWake: p.origin.mustWake,
		Priority: r.Priority, Idempotent: r.Idempotent, StartWithin: api.Seconds(r.StartWithinS), Retention: api.Seconds(r.RetentionS),
		Head: queue.Head{Name: r.Name, Labels: r.Labels, Template: t.Name, Runtime: t.Runtime, Trace: telemetry.Traceparent(ctx)},
	}
	spec := specOf(r, revision)
	spec.Snapshot = p.origin.spec.Snapshot
	spec.Buffered = buffered
	if len(r.Files)+len(r.Outputs) > 0 || slices.ContainsFunc(r.Cases, func(c api.Case) bool { return len(c.Files) > 0 }) {
		spec.Paths = t.Policy.Paths
	}
	return job, pack(job, spec), nil
}

// store makes blobs that go soon after the last job that needs them has ended.
func (a *admission) store(ctx context.Context, tenant string, large largeInputs) error {
	if len(large) == 0 {
		return nil
	}
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(inputsAtOnce)
	for digest, data := range large {
		puts.Go(func() error {
			content := blobs.Content{Tenant: tenant, Reader: bytes.NewReader(data), Size: int64(len(data)), Urgency: queue.NewWork}
			_, err := a.blobs.Put(ctx, digest, content, queue.BlobPurpose{Kind: queue.BlobTemporary})
			return err
		})
	}
	return puts.Wait()
}
