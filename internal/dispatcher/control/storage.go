package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/share"
)

// usualUsageDays is how many days a request for usage covers unless it says otherwise.
const usualUsageDays = 30

// Storage shows tenants what they have used, and deletes what they store by its age.
type Storage struct {
	access *Access
	ledger *queue.Ledger
	quotas *Quotas
}

// UsageQuery selects usage. An empty field has its default.
type UsageQuery struct {
	// Tenant is the caller's own by default. An admin may name another, or api.AllTenants.
	Tenant string
	// From and To are the first and the last day, as YYYY-MM-DD.
	From, To string
}

// Usage returns totals by tenant and day, and what each tenant stores now.
func (s *Storage) Usage(ctx context.Context, caller *Caller, query UsageQuery) (*api.Usage, error) {
	return perform(ctx, s.access, caller, GetUsage, nil, func() (*api.Usage, error) {
		first, last, err := query.days(time.Now())
		if err != nil {
			return nil, err
		}
		// The ledger takes "" for all tenants.
		var tenant string
		if query.Tenant == api.AllTenants {
			err = caller.identity.Need(api.ScopeAdmin)
		} else {
			tenant, err = caller.actFor(query.Tenant)
		}
		if err != nil {
			return nil, err
		}
		_ = s.ledger.Usage.Sample(ctx, tenant) // without it, as when Redis is full, today's totals are seconds old
		days, err := s.ledger.Usage.Days(ctx, tenant, first, last)
		if err != nil {
			return nil, err
		}
		levels, err := s.ledger.Objects.Levels(ctx)
		return &api.Usage{Days: days, Storage: s.describeStorage(levels, tenant)}, err
	})
}

func (s *Storage) describeStorage(levels queue.Levels, only string) []api.TenantStorage {
	tenants := []string{only}
	if only == "" {
		tenants = slices.Sorted(maps.Keys(levels.Stored))
	}
	described := make([]api.TenantStorage, len(tenants))
	for i, tenant := range tenants {
		stored := levels.Stored[tenant]
		limit := max(stored+share.Room(stored, levels.Limit-levels.Used), 0)
		if quota := int64(s.quotas.of(tenant).MaxStoredMB) << 20; quota > 0 && tenant != queue.ImageTenant {
			limit = min(limit, quota)
		}
		described[i] = api.TenantStorage{Tenant: tenant, StoredBytes: stored, LimitBytes: limit}
	}
	return described
}

func (q UsageQuery) days(now time.Time) (first, last time.Time, err error) {
	parse := func(field, text string) (time.Time, error) {
		day, err := time.Parse(time.DateOnly, text)
		if err != nil {
			return day, api.Invalid(field, "is %s", api.Quote(text)).Suggest("Give a day as YYYY-MM-DD.")
		}
		return day, nil
	}
	last, err = parse("to", cmp.Or(q.To, now.UTC().Format(time.DateOnly)))
	if err != nil {
		return first, last, err
	}
	first, err = parse("from", cmp.Or(q.From, last.AddDate(0, 0, 1-usualUsageDays).Format(time.DateOnly)))
	switch {
	case err != nil:
	case first.After(last):
		err = api.Invalid("from", "is after %s", last.Format(time.DateOnly)).Suggest("Give the earlier day as from, and the later one as to.")
	case first.Before(last.AddDate(0, 0, 1-api.MaxUsageDays)):
		err = api.Exceeded("from", api.MaxUsageDays, "makes more than %d days", api.MaxUsageDays).Suggest("Ask for one year at a time.")
	}
	return first, last, err
}

// Purge deletes all of a tenant's output, batches, snapshots and blobs that have reached an age.
func (s *Storage) Purge(ctx context.Context, caller *Caller, request api.PurgeRequest) (*api.Purged, error) {
	return perform(ctx, s.access, caller, Purge, about("for_tenant", cmp.Or(request.Tenant, caller.Tenant())), func() (*api.Purged, error) {
		if refusal := request.Validate(); refusal != nil {
			return nil, refusal
		}
		tenant, err := caller.actFor(request.Tenant)
		if err != nil {
			return nil, err
		}
		withSessions := caller.identity.Need(api.ScopeSessions) == nil
		purged, err := s.ledger.Deletions.Purge(ctx, tenant, api.Seconds(*request.OlderThanS), withSessions)
		return &purged, err
	})
}
