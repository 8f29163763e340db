package auth

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// RefreshInterval is how often a keyring's owner calls Refresh.
	RefreshInterval = 500 * time.Millisecond
	// maxStaleness is how long stored tokens work while Redis cannot say whether they were revoked.
	maxStaleness = time.Minute
	// reloadPause bounds what unknown tokens cost Redis, however many there are.
	reloadPause = 50 * time.Millisecond
)

// Keyring has the fixed tokens, and a copy in memory of all that are stored.
type Keyring struct {
	fixed *Tokens
	store *queue.Tokens
	now   func() time.Time
	table atomic.Pointer[table]

	// lock is a mutex that a context can give up on. Its holder may read Redis, and use the fields below.
	lock chan struct{}
	// reloadedAt is when the last reload began, and failure is how it ended.
	reloadedAt time.Time
	failure    error
}

// table is the stored tokens as they were at one time. It never changes.
type table struct {
	edition string
	at      time.Time
	keys    map[hash]*key
	// unreadable tells of the records that were left out.
	unreadable error
}

// key is a stored token. Its context, life, is canceled when it stops working, which
// ends the calls that are under way.
type key struct {
	record
	life context.Context
	end  context.CancelCauseFunc
}

// NewKeyring returns a keyring that needs a Refresh now, and every RefreshInterval.
func NewKeyring(fixed *Tokens, store *queue.Tokens, now func() time.Time) *Keyring {
	k := &Keyring{fixed: fixed, store: store, now: now, lock: make(chan struct{}, 1)}
	k.table.Store(new(table))
	return k
}

// Identify returns the owner of a token that works. It asks Redis only about
// one that may have been made a moment ago.
func (k *Keyring) Identify(ctx context.Context, token string) (Identity, error) {
	if owner, known := k.fixed.Identify(token); known {
		return owner, nil
	}
	sum, t := hashOf(token), k.table.Load()
	if t.keys[sum] == nil && tokenForm.MatchString(token) {
		if err := k.catchUp(ctx, reloadPause); err != nil {
			return Identity{}, err
		}
		t = k.table.Load()
	}
	found, now := t.keys[sum], k.now()
	if found == nil {
		return Identity{}, api.NewError(api.CodeUnauthenticated, "the token is not known")
	}
	if err := t.refusal(found, now); err != nil {
		return Identity{}, err
	}
	return Identity{Tenant: found.Tenant, TokenID: found.ID, Scopes: found.Scopes, ExpiresAt: timeOf(found.Expires), Life: found.life}, nil
}

func (t *table) refusal(k *key, now time.Time) error {
	if err := k.refusal(now); err != nil || now.Sub(t.at) <= maxStaleness {
		return err
	}
	return api.NewError(api.CodeUnavailable, "Redis does not answer, so the token cannot be checked").RetryAfter(time.Second)
}

// Refresh loads the changes of other dispatchers, and cancels the contexts of the
// tokens that have stopped working.
func (k *Keyring) Refresh(ctx context.Context) error { return k.catchUp(ctx, 0) }

// Unreadable tells of stored tokens that do not work because this release cannot read them.
func (k *Keyring) Unreadable() error { return k.table.Load().unreadable }

// catchUp returns the outcome of a reload that began after it was called, and at
// least a pause after the one before. Callers that wait together share one.
func (k *Keyring) catchUp(ctx context.Context, pause time.Duration) error {
	asked := time.Now()
	select {
	case k.lock <- struct{}{}:
		defer func() { <-k.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !k.reloadedAt.After(asked) {
		time.Sleep(time.Until(k.reloadedAt.Add(pause)))
		if pause > 0 {
			ctx = context.WithoutCancel(ctx) // a caller who disconnects must not fail the others
		}
		k.reloadedAt = time.Now()
		k.failure = k.reload(ctx)
	}
	return k.failure
}

func (k *Keyring) reload(ctx context.Context) error {
	before := k.table.Load()
	t, err := k.read(ctx, before)
	if err != nil {
		t = before
	}
	k.table.Store(t)
	now := k.now()
	for sum, old := range before.keys {
		if old.life.Err() != nil {
			continue
		}
		if latest := t.keys[sum]; latest == nil {
			old.end(api.NewError(api.CodeUnauthenticated, "the token is no longer known"))
		} else if refusal := t.refusal(latest, now); refusal != nil {
			old.end(refusal)
			if t == before && old.refusal(now) == nil {
				k.table.Store(&table{keys: t.keys, at: t.at}) // without an edition, so that the next read makes new contexts
			}
		}
	}
	return err
}

func (k *Keyring) read(ctx context.Context, before *table) (*table, error) {
	t := *before
	edition, err := k.store.Edition(ctx)
	t.at = k.now()
	if err != nil || edition == before.edition && edition != "" {
		return &t, err
	}
	records, err := k.store.All(ctx)
	t.edition, t.keys, t.unreadable = edition, make(map[hash]*key, len(records)), nil
	for id, data := range records {
		r, err := decodeRecord(data)
		if err != nil {
			t.unreadable = errors.Join(t.unreadable, fmt.Errorf("token %s: %w", id, err))
			continue
		}
		fresh := &key{record: r}
		if old := before.keys[r.SHA256]; old != nil && old.life.Err() == nil {
			fresh.life, fresh.end = old.life, old.end
		} else {
			fresh.life, fresh.end = context.WithCancelCause(context.Background())
		}
		t.keys[r.SHA256] = fresh
	}
	return &t, err
}
