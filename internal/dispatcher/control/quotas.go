package control

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/storageerr"
	"github.com/sandq/sandq/internal/template"
)

// Quotas has the tenants' settings, and applies those that a dispatcher checks by itself. The
// ledger applies max_running, max_queued, max_sessions and max_stored_mb, in the same step that takes the work.
type Quotas struct {
	tenants atomic.Pointer[map[string]template.Tenant]
	// buckets has a *rate.Limiter for each tenant that has needed one. Only an admin can add a tenant.
	buckets sync.Map
}

// NewQuotas returns the quotas of these tenants. See template.TenantOf.
func NewQuotas(tenants map[string]template.Tenant) *Quotas {
	q := new(Quotas)
	q.SetTenants(tenants)
	return q
}

// SetTenants puts new settings in force.
func (q *Quotas) SetTenants(tenants map[string]template.Tenant) { q.tenants.Store(&tenants) }

// Shares returns the settings that the ledger applies.
func (q *Quotas) Shares() map[string]queue.Share {
	shares := map[string]queue.Share{}
	for name, tenant := range *q.tenants.Load() {
		shares[name] = queue.Share{
			Weight: tenant.Weight, MaxRunning: tenant.MaxRunning, MaxQueued: tenant.MaxQueued, MaxSessions: tenant.MaxSessions, MaxStoredMB: tenant.MaxStoredMB,
		}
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

// allowPriority keeps high from a tenant that the operator has withheld it from.
func (q *Quotas) allowPriority(tenant string, priority api.Priority) *api.Error {
	if priority != api.PriorityHigh || !q.of(tenant).NoHighPriority {
		return nil
	}
	refusal := api.NewError(api.CodePriorityNotAllowed, "the tenant may not use the priority high").At("priority")
	refusal.Details.Rule = "high_priority"
	return refusal
}

func explainQuota(over *queue.QuotaError) *api.Error {
	var refusal *api.Error
	switch over.Quota {
	case queue.QuotaQueued:
		refusal = api.NewError(api.CodeQuotaExceeded, "the tenant has its quota of %d jobs that wait", over.Limit).RetryAfter(250 * time.Millisecond)
	case queue.QuotaSessions:
		refusal = api.NewError(api.CodeQuotaExceeded, "the tenant has its quota of %d sessions, and no parked one can hibernate now", over.Limit).RetryAfter(time.Second).
			Suggest("Release, hibernate or delete a session, or have the operator raise max_sessions.")
	default:
		return storageerr.OverQuota(over)
	}
	refusal.Details.Rule = over.Quota
	return refusal.Limit(float64(over.Limit))
}
