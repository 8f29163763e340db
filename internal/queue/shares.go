package queue

import (
	"context"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/script"
)

var setSharesScript = loadScript("shares_set")

// Share is a tenant's part of the fleet.
type Share struct {
	// Weight is above 0. Tenants that all have work get slots in this proportion.
	Weight float64 `json:"weight"`
	// MaxRunning caps the tenant's jobs at once, unless it is 0.
	MaxRunning int `json:"max_running,omitempty"`
	// MaxQueued and MaxSessions refuse more jobs that wait, and more live sessions, unless they are 0.
	MaxQueued   int `json:"max_queued,omitempty"`
	MaxSessions int `json:"max_sessions,omitempty"`
	// MaxStoredMB refuses more uploads, and holds back the tenant's backlog, unless it is 0.
	MaxStoredMB int `json:"max_stored_mb,omitempty"`
}

// Shares stores the tenants' weights, caps and quotas.
type Shares struct{ client connection }

// Set replaces all shares. Any other tenant has that of "*", or else weight 1 and no cap.
func (s *Shares) Set(ctx context.Context, shares map[string]Share) error {
	var list []any
	for tenant, share := range shares {
		list = append(list, tenant, codec.MustMarshal(share))
	}
	return run(ctx, s.client, setSharesScript, script.Args{"share_list": list}).Err()
}
