package template

import (
	"cmp"

	"github.com/sandq/sandq/api"
)

// AnyTenant names the entry that has the settings of unnamed tenants, and those
// that a named one leaves out.
const AnyTenant = "*"

// Tenant is a tenant's part of the fleet. A quota of 0 is no bound.
type Tenant struct {
	// Weight is above 0. Tenants that all have work get slots in this proportion.
	Weight float64
	// MaxRunning caps the tenant's jobs at once.
	MaxRunning int

	MaxQueued, MaxSessions, MaxStoredMB int
	RequestsPerS                        float64
	NoHighPriority                      bool
}

// TenantOf returns the settings of a tenant, named or not.
func TenantOf(tenants map[string]Tenant, name string) Tenant {
	return cmp.Or(tenants[name], tenants[AnyTenant], Tenant{Weight: 1})
}

// Quotas returns what callers are told.
func (t Tenant) Quotas() api.Quotas {
	return api.Quotas{
		MaxRunning: int64(t.MaxRunning), MaxQueued: int64(t.MaxQueued), MaxSessions: int64(t.MaxSessions),
		MaxStoredMB: int64(t.MaxStoredMB), RequestsPerS: t.RequestsPerS,
	}
}

type tenantEntry struct {
	Weight       *float64 `yaml:"weight"`
	MaxRunning   *int     `yaml:"max_running"`
	MaxQueued    *int     `yaml:"max_queued"`
	MaxSessions  *int     `yaml:"max_sessions"`
	MaxStoredMB  *int     `yaml:"max_stored_mb"`
	RequestsPerS *float64 `yaml:"requests_per_s"`
	HighPriority *bool    `yaml:"high_priority"`
}

// or fills in what an entry leaves out, so that naming a tenant lifts no quota.
func (e tenantEntry) or(defaults tenantEntry) tenantEntry {
	return tenantEntry{
		cmp.Or(e.Weight, defaults.Weight), cmp.Or(e.MaxRunning, defaults.MaxRunning), cmp.Or(e.MaxQueued, defaults.MaxQueued),
		cmp.Or(e.MaxSessions, defaults.MaxSessions), cmp.Or(e.MaxStoredMB, defaults.MaxStoredMB),
		cmp.Or(e.RequestsPerS, defaults.RequestsPerS), cmp.Or(e.HighPriority, defaults.HighPriority),
	}
}

func (e tenantEntry) resolve(name string) (Tenant, *api.Error) {
	const most = 1_000_000_000
	t := Tenant{Weight: *cmp.Or(e.Weight, new(1.0)), RequestsPerS: *cmp.Or(e.RequestsPerS, new(0.0)), NoHighPriority: !*cmp.Or(e.HighPriority, new(true))}
	switch {
	case !api.ValidID(name) && name != AnyTenant:
		return t, badName()
	case !(t.Weight >= 0.001 && t.Weight <= 1000):
		return t, api.Invalid("weight", "is %g", t.Weight).Suggest("Give 0.001 to 1000.")
	case e.RequestsPerS != nil && !(t.RequestsPerS >= 0.01 && t.RequestsPerS <= most):
		return t, api.Invalid("requests_per_s", "is %g", t.RequestsPerS).Suggest("Give 0.01 to %d, or leave it out.", most)
	}
	for _, quota := range []struct {
		name        string
		given, into *int
	}{
		{"max_running", e.MaxRunning, &t.MaxRunning}, {"max_queued", e.MaxQueued, &t.MaxQueued},
		{"max_sessions", e.MaxSessions, &t.MaxSessions}, {"max_stored_mb", e.MaxStoredMB, &t.MaxStoredMB},
	} {
		if quota.given == nil {
			continue
		}
		*quota.into = *quota.given
		if *quota.into < 1 || *quota.into > most {
			return t, api.Invalid(quota.name, "is %d", *quota.into).Suggest("Give 1 to %d, or leave it out.", most)
		}
	}
	return t, nil
}
