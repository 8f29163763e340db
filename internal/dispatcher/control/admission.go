package control

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"

	"github.com/sandq/sandq/api"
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
	policy   policy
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
	Put(ctx context.Context, tenant, digest string, content io.Reader) (int64, error)
}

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
	planned, refusal := a.policy.plan(*request, from)
	if refusal != nil {
		return nil, refusal
	}
	job, large, err := a.newJob(ctx, planned, fingerprint.Job(request), buffered)
	if err != nil {
		return nil, err
	}
	job.Ref = ref
	needsStorage := len(large)+len(request.Outputs) > 0
	if err := a.quotas.allowNewWork(ctx, caller, needsStorage); err != nil {
		return nil, err
	}
	if err := a.capacity.Admit(job.Group, job.Bytes()+fleetstatus.RecordBytes); err != nil {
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
func (a *admission) admitRows(ctx context.Context, caller *Caller, rows []*Row) (admittedRows, error) {
	admitted := admittedRows{rows: make([]queue.NewRow, len(rows)), terms: map[queue.Terms]bool{}}
	if len(rows) == 0 {
		return admitted, nil
	}
	allLarge, bytesByGroup, hasOutputs := largeInputs{}, map[string]int{}, false
	for i, row := range rows {
		const buffered = true // a batch's results are read once they are final
		job, large, err := a.newJob(ctx, row.plan, row.fingerprint, buffered)
		if err != nil {
			return admitted, rowFailure{err, row.Line}
		}
		maps.Copy(allLarge, large)
		bytesByGroup[job.Group] += job.Bytes() + fleetstatus.RecordBytes
		hasOutputs = hasOutputs || len(row.Job.Outputs) > 0
		terms := queue.Terms{Template: job.Head.Template, Revision: job.Revision, Policy: row.plan.entry.PolicyStamp, High: job.Priority == api.PriorityHigh}
		terms.FromSnapshot = row.Job.Snapshot != ""
		if image.IsImport(row.Job.Image) {
			terms.Import = row.Job.Image
		}
		admitted.terms[terms] = true
		admitted.rows[i] = queue.NewRow{Line: row.Line, Job: job}
		*row = Row{}
	}
	if err := a.quotas.allowNewWork(ctx, caller, hasOutputs || len(allLarge) > 0); err != nil {
		return admitted, err
	}
	for group, size := range bytesByGroup {
		if err := a.capacity.Admit(group, size); err != nil {
			return admitted, err
		}
	}
	return admitted, a.store(ctx, caller.Tenant(), allLarge)
}

// admitBatch allows a new batch with these defaults.
func (a *admission) admitBatch(ctx context.Context, caller *Caller, defaults *api.BatchDefaults) error {
	if err := a.quotas.allowNewWork(ctx, caller, false); err != nil {
		return err
	}
	if refusal := a.policy.checkBatchDefaults(defaults); refusal != nil {
		return refusal
	}
	return a.capacity.Admit("", fleetstatus.RecordBytes)
}

// admitRetry allows new jobs for some rows of a batch that were admitted on these terms.
func (a *admission) admitRetry(ctx context.Context, tenant string, allTerms []queue.Terms, rows int) error {
	for _, terms := range allTerms {
		if terms.High {
			if refusal := a.quotas.allowPriority(tenant, api.PriorityHigh); refusal != nil {
				return refusal
			}
		}
		if err := a.policy.checkTerms(ctx, terms); err != nil {
			return err
		}
	}
	return a.capacity.Admit("", rows*fleetstatus.RecordBytes)
}

// admitSession allows a new session, and fills in wanted from its template.
func (a *admission) admitSession(ctx context.Context, caller *Caller, wanted *queue.NewSession, request *api.SessionRequest, from origin) error {
	if err := a.quotas.allowNewWork(ctx, caller, false); err != nil {
		return err
	}
	asJob := api.JobRequest{Template: request.Template, Image: request.Image, Env: request.Env, User: request.User, Limits: request.Limits}
	planned, refusal := a.policy.plan(asJob, from)
	if refusal != nil {
		return refusal
	}
	revision, err := a.revisionOf(ctx, planned)
	if err != nil {
		return err
	}
	r, t := &planned.request, &planned.entry.Template
	wanted.Template, wanted.Group, wanted.Lifetime = t.Name, t.Group, request.Lifetime
	wanted.Head = queue.SessionHead{Snapshot: request.Snapshot, Labels: request.Labels, Limits: queue.Limits(r.Limits.Or(t.Limits))}
	wanted.Spec = queue.SessionSpec{Revision: revision, Image: r.Image, Snapshot: from.spec.Snapshot, Env: r.Env, User: r.User, Limits: queue.Limits(r.Limits)}
	return a.capacity.Admit(t.Group, wanted.Bytes()+fleetstatus.RecordBytes)
}

// admitSnapshot allows a copy of a session's files to be stored.
func (a *admission) admitSnapshot(ctx context.Context, caller *Caller, session origin) error {
	if entry, _ := a.catalog.Find(session.template); entry != nil && entry.Template.Lacks(template.FeatureSnapshots) {
		return entry.Template.Require(template.FeatureSnapshots)
	}
	if err := a.capacity.Admit("", fleetstatus.RecordBytes); err != nil {
		return err
	}
	if err := a.quotas.allowNewWork(ctx, caller, true); err != nil {
		return err
	}
	return a.policy.checkOrigin(ctx, session, "session")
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
		return from, a.policy.checkOrigin(ctx, from, "session")
	case snapshotID != "":
		snapshot, err := a.snapshots.Use(ctx, queue.Ref{Tenant: tenant, ID: snapshotID})
		if err != nil {
			return origin{}, explainSnapshot(snapshotID, err)
		}
		from := snapshotOrigin(snapshot)
		return from, a.policy.checkOrigin(ctx, from, "snapshot")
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
		Fingerprint: fingerprint, Group: t.Group, Revision: revision, Session: r.Session, Background: r.Background,
		Priority: r.Priority, Idempotent: r.Idempotent, StartWithin: api.Seconds(r.StartWithinS),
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

func (a *admission) store(ctx context.Context, tenant string, large largeInputs) error {
	for digest, data := range large {
		if _, err := a.blobs.Put(ctx, tenant, digest, bytes.NewReader(data)); err != nil {
			return err
		}
	}
	return nil
}
