package control

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// StorageMeter is the ledger's count of each tenant's blobs.
type StorageMeter interface {
	StoredBytes(ctx context.Context, tenant string) (int64, error)
}

// Quotas has the tenants' settings, and applies those that a dispatcher checks by itself. The
// ledger applies max_running, max_queued and max_sessions, in the same step that takes the work.
type Quotas struct {
	storage StorageMeter
	tenants atomic.Pointer[map[string]template.Tenant]
	// These have an entry for each tenant that has needed one. Only an admin can add a tenant.
	buckets   sync.Map // of *rate.Limiter
	uploading sync.Map // of *atomic.Int64, the bytes of blobs that are not yet whole
}

// NewQuotas returns the quotas of these tenants. See template.TenantOf.
func NewQuotas(tenants map[string]template.Tenant, storage StorageMeter) *Quotas {
	q := &Quotas{storage: storage}
	q.SetTenants(tenants)
	return q
}

// SetTenants puts new settings in force.
func (q *Quotas) SetTenants(tenants map[string]template.Tenant) { q.tenants.Store(&tenants) }

// Shares returns the settings that the ledger applies.
func (q *Quotas) Shares() map[string]queue.Share {
	shares := map[string]queue.Share{}
	for name, tenant := range *q.tenants.Load() {
		shares[name] = queue.Share{Weight: tenant.Weight, MaxRunning: tenant.MaxRunning, MaxQueued: tenant.MaxQueued, MaxSessions: tenant.MaxSessions}
	}
	if _, has := shares[template.AnyTenant]; has {
		shares[queue.ImageTenant] = queue.Share{Weight: 1} // the fleet's own jobs have no quota
	}
	return shares
}

func (q *Quotas) of(tenant string) template.Tenant {
	return template.TenantOf(*q.tenants.Load(), tenant)
}

// takeRequest counts a request against its tenant's rate, or refuses it. A bucket holds one second's worth.
func (q *Quotas) takeRequest(tenant string, now time.Time) error {
	perSecond := q.of(tenant).RequestsPerS
	if perSecond == 0 {
		return nil
	}
	found, _ := q.buckets.Load(tenant)
	bucket, _ := found.(*rate.Limiter)
	if bucket == nil || bucket.Limit() != rate.Limit(perSecond) {
		bucket = rate.NewLimiter(rate.Limit(perSecond), int(math.Ceil(perSecond)))
		q.buckets.Store(tenant, bucket)
	}
	if bucket.AllowN(now, 1) {
		return nil
	}
	wait := max(api.Seconds((1-bucket.TokensAt(now))/perSecond), time.Millisecond).Round(time.Millisecond)
	refusal := api.NewError(api.CodeRateLimited, "the tenant may send %g requests a second", perSecond).Limit(perSecond).RetryAfter(wait)
	refusal.Details.Rule = "requests_per_s"
	return refusal
}

// allowNewWork refuses work that is known not to be a repeat if its request was above the
// tenant's rate, or if it stores blobs and the tenant has no space left.
func (q *Quotas) allowNewWork(ctx context.Context, caller *Caller, storesBlobs bool) error {
	if caller.overRate != nil {
		return caller.overRate
	}
	maxMB := int64(q.of(caller.Tenant()).MaxStoredMB)
	if maxMB == 0 || !storesBlobs {
		return nil
	}
	stored, err := q.storage.StoredBytes(ctx, caller.Tenant())
	if err == nil && stored >= maxMB<<20 {
		return &queue.QuotaError{Quota: queue.QuotaStored, Limit: maxMB}
	}
	return err
}

// allowPriority keeps high from a tenant that the operator has withheld it from.
func (q *Quotas) allowPriority(tenant string, priority api.Priority) *api.Error {
	if priority != api.PriorityHigh || !q.of(tenant).NoHighPriority {
		return nil
	}
	refusal := api.NewError(api.CodePriorityNotAllowed, "the tenant may not use the priority high").At("priority")
	refusal.Details.Rule = "high_priority"
	return refusal
}

func (q *Quotas) forUpload(tenant string) blobs.Quota {
	uploading, _ := q.uploading.LoadOrStore(tenant, new(atomic.Int64))
	return blobs.Quota{MaxMB: int64(q.of(tenant).MaxStoredMB), Uploading: uploading.(*atomic.Int64)}
}

func explainQuota(over *queue.QuotaError) *api.Error {
	var refusal *api.Error
	switch over.Quota {
	case queue.QuotaQueued:
		refusal = api.NewError(api.CodeQuotaExceeded, "the tenant has its quota of %d jobs that wait", over.Limit).RetryAfter(250 * time.Millisecond)
	case queue.QuotaSessions:
		refusal = api.NewError(api.CodeQuotaExceeded, "the tenant has its quota of %d sessions, and none is parked", over.Limit).RetryAfter(time.Second).
			Suggest("Release or delete a session, or have the operator raise max_sessions.")
	default:
		refusal = api.NewError(api.CodeQuotaExceeded, "the tenant's blobs would pass its quota of %d MiB", over.Limit).RetryAfter(fleetstatus.RetryWhenFull).
			Suggest("Delete snapshots, wait for unused blobs to pass their retention, or have the operator raise max_stored_mb.")
	}
	refusal.Details.Rule = over.Quota
	return refusal.Limit(float64(over.Limit))
}
