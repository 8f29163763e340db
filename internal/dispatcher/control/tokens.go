package control

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/bus"
)

// NATSAccess says how callers reach NATS.
type NATSAccess struct {
	URL string
	// ByToken says that a tenant's token is also its login there, for Grant at a time.
	ByToken bool
	Grant   time.Duration
}

// Tokens describes a caller's own token, and lets an admin make and revoke others.
type Tokens struct {
	access  *Access
	keyring *auth.Keyring
	quotas  *Quotas
	nats    NATSAccess
}

// Me describes the caller.
func (t *Tokens) Me(ctx context.Context, caller *Caller) (*api.Me, error) {
	return perform(ctx, t.access, caller, GetMe, nil, func() (*api.Me, error) {
		who := caller.identity
		me := &api.Me{
			Tenant: who.Tenant, Scopes: who.Scopes, TokenID: who.TokenID, ExpiresAt: who.ExpiresAt, Quotas: t.quotas.of(who.Tenant).Quotas(),
			NATSURL: bus.PublicURL(t.nats.URL), NATSAuth: "operator", NATSSubjects: bus.TenantSubjects(who.Tenant),
		}
		if t.nats.ByToken {
			me.NATSAuth = "token"
		}
		return me, nil
	})
}

// Create makes a token for a tenant. Only its result shows the secret.
func (t *Tokens) Create(ctx context.Context, caller *Caller, request *api.TokenRequest) (*api.NewToken, error) {
	return perform(ctx, t.access, caller, CreateToken, nil, func() (*api.NewToken, error) {
		return t.keyring.Create(ctx, request, caller.identity)
	})
}

// List returns the stored tokens of a tenant, or of all for "", oldest first.
func (t *Tokens) List(ctx context.Context, caller *Caller, tenant string) (*api.TokenList, error) {
	return perform(ctx, t.access, caller, ListTokens, nil, func() (*api.TokenList, error) {
		tokens, err := t.keyring.List(ctx, tenant)
		return &api.TokenList{Tokens: tokens}, err
	})
}

// Revoke ends a token and its requests. Its jobs and sessions go on.
func (t *Tokens) Revoke(ctx context.Context, caller *Caller, id string) (*api.Token, error) {
	return perform(ctx, t.access, caller, RevokeToken, about("id", id), func() (*api.Token, error) {
		return t.keyring.Revoke(context.WithoutCancel(ctx), id) // so that a token can revoke itself
	})
}

// GrantNATS lets the owner of a token subscribe for a while. NATS offers no way to
// take a grant back, so its length bounds how long a revoked token still hears.
func (t *Tokens) GrantNATS(ctx context.Context, token string) (bus.Grant, error) {
	caller, err := t.access.Authenticate(ctx, token, "")
	if err != nil {
		return bus.Grant{}, err
	}
	who := caller.identity
	if err := who.Need(api.ScopeRead); err != nil {
		return bus.Grant{}, err
	}
	until := time.Now().Add(t.nats.Grant)
	if !who.ExpiresAt.IsZero() && who.ExpiresAt.Before(until) {
		until = who.ExpiresAt
	}
	return bus.Grant{Tenant: who.Tenant, Name: who.Tenant + "/" + who.TokenID, Until: until}, nil
}
