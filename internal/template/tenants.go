package template

import (
	"cmp"

	"github.com/sandq/sandq/api"
)

// Tenant is a tenant's part of the fleet.
type Tenant struct {
	// Weight is above 0. Tenants that all have work get slots in this proportion.
	Weight float64
	// MaxRunning caps the tenant's jobs at once, unless it is 0.
	MaxRunning int
}

type tenantEntry struct {
	Weight     *float64 `yaml:"weight"`
	MaxRunning *int     `yaml:"max_running"`
}

func (e tenantEntry) resolve(name string) (Tenant, *api.Error) {
	t := Tenant{Weight: *cmp.Or(e.Weight, new(1.0)), MaxRunning: *cmp.Or(e.MaxRunning, new(0))}
	switch {
	case !api.ValidID(name):
		return t, badName()
	case t.Weight < 0.001 || t.Weight > 1000:
		return t, api.Invalid("weight", "is %g", t.Weight).Suggest("Give 0.001 to 1000.")
	case e.MaxRunning != nil && t.MaxRunning < 1:
		return t, api.Invalid("max_running", "is %d", t.MaxRunning).Suggest("Give 1 or more, or leave it out for no cap.")
	}
	return t, nil
}
