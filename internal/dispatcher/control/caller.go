package control

import (
	"context"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/dispatcher/replybudget"
	"github.com/sandq/sandq/internal/queue"
)

// Caller is the sender of one request. A protocol gets a new one from Access.Authenticate
// for each request, and may pass it to any number of methods, one after the other.
type Caller struct {
	identity auth.Identity
	remote   string
	reply    *replybudget.Reservation

	// charged says that the request has been counted against its tenant's rate.
	charged bool
	// overRate is the refusal of a request above that rate.
	overRate error
	// refusalAudited keeps a request's refusal from getting two audit lines.
	refusalAudited bool
}

// Tenant returns whose jobs, sessions and blobs the caller reaches.
func (c *Caller) Tenant() string { return c.identity.Tenant }

// Reply returns the memory that is reserved for what methods have returned. The protocol
// releases it once the reply is sent.
func (c *Caller) Reply() *replybudget.Reservation { return c.reply }

// Bind returns a context that also ends when the caller's token stops working.
func (c *Caller) Bind(ctx context.Context) (_ context.Context, release func()) {
	life := c.identity.Life
	if life == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// actFor returns the tenant that a request names, or else the caller's own. Only an admin may name another.
func (c *Caller) actFor(tenant string) (string, error) {
	switch {
	case tenant == "" || tenant == c.Tenant():
		return c.Tenant(), nil
	case !api.ValidID(tenant):
		return "", api.Invalid("tenant", "is %s", api.Quote(tenant)).Suggest("Use %s.", api.IDRule)
	}
	return tenant, c.identity.Need(api.ScopeAdmin)
}

// ref names a job, session or snapshot of the caller. No malformed id may reach the
// ledger's keys, so for one it returns queue.ErrNotFound.
func (c *Caller) ref(id string) (queue.Ref, error) {
	ref := queue.Ref{Tenant: c.Tenant(), ID: id}
	if !api.ValidID(id) {
		return ref, queue.ErrNotFound
	}
	return ref, nil
}
