package auth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

const (
	// MaxTokens bounds the tokens that work, since every dispatcher holds them all.
	MaxTokens = 10_000
	// keepEnded is how long a revoked or expired token is at least listed.
	keepEnded = 24 * time.Hour
)

// Create makes a token, which works on every dispatcher once this returns.
func (k *Keyring) Create(ctx context.Context, request *api.TokenRequest, by Identity) (*api.NewToken, error) {
	if refusal := request.Validate(); refusal != nil {
		return nil, refusal
	}
	if err := k.Refresh(ctx); err != nil {
		return nil, err
	}
	now, working := k.now(), 0
	var forget []string
	for _, other := range k.table.Load().keys {
		if other.refusal(now) == nil {
			working++
		} else if other.endedBy(now.Add(-keepEnded)) {
			forget = append(forget, other.ID)
		}
	}
	if working >= MaxTokens {
		return nil, api.NewError(api.CodeLimitExceeded, "the fleet has %d tokens, which is the limit", working).Limit(MaxTokens).
			Suggest("Revoke those that are not in use.")
	}
	id, token := newToken()
	r := record{
		V: recordVersion, ID: id, SHA256: hashOf(token), Tenant: request.Tenant, Name: request.Name,
		Scopes: included(request.Scopes...), CreatedBy: by.TokenID, Created: now.UnixMicro(),
	}
	if request.Scopes == nil {
		r.Scopes = included(api.ScopeSessions)
	}
	if request.ExpiresInS > 0 {
		r.Expires = now.Add(api.Seconds(request.ExpiresInS)).UnixMicro()
	}
	if err := k.store.Add(ctx, id, codec.MustMarshal(r), forget); err != nil {
		return nil, err
	}
	return &api.NewToken{Token: r.describe(), Secret: token}, nil
}

// List returns the stored tokens of a tenant, or of all for "", oldest first.
func (k *Keyring) List(ctx context.Context, tenant string) ([]api.Token, error) {
	if err := k.Refresh(ctx); err != nil {
		return nil, err
	}
	tokens := []api.Token{}
	for _, stored := range k.table.Load().keys {
		if tenant == "" || stored.Tenant == tenant {
			tokens = append(tokens, stored.describe())
		}
	}
	slices.SortFunc(tokens, func(a, b api.Token) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return tokens, nil
}

// Revoke ends a token: here at once, and elsewhere at the next Refresh. It is safe to repeat.
func (k *Keyring) Revoke(ctx context.Context, id string) (*api.Token, error) {
	if id == fixedID {
		return nil, api.Invalid("id", "names the dispatcher's own token").Suggest("Change SANDQ_TOKEN, and restart the dispatchers.")
	}
	if err := k.Refresh(ctx); err != nil {
		return nil, err
	}
	for _, stored := range k.table.Load().keys {
		if stored.ID != id {
			continue
		}
		r := stored.record
		r.Revoked = cmp.Or(r.Revoked, k.now().UnixMicro())
		if err := k.store.Replace(ctx, id, codec.MustMarshal(r)); err != nil {
			return nil, err
		}
		return new(r.describe()), k.Refresh(ctx)
	}
	return nil, api.NewError(api.CodeTokenNotFound, "no token has that id").At("id") // which may be a token, given by mistake
}
