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
	// lookPause bounds what unknown tokens cost Redis, however many there are.
	lookPause = 50 * time.Millisecond
)

// Keyring has the fixed tokens, and a copy in memory of all that are stored.
type Keyring struct {
	fixed *Tokens
	store *queue.Tokens
	now   func() time.Time
	table atomic.Pointer[table]

	// turn has one slot. Its holder may read Redis, and use the fields below.
	turn chan struct{}
	// looked is when the last look at Redis began, and failure is how it ended.
	looked  time.Time
	failure error
}

// table is the stored tokens as they were at one time. It never changes.
type table struct {
	edition string
	at      time.Time
	keys    map[hash]*key
	// unreadable tells of the records that were left out.
	unreadable error
}

// key is a stored token. Calls that are under way end with its life.
type key struct {
	record
	life context.Context
	end  context.CancelCauseFunc
}

// NewKeyring returns a keyring that needs a Refresh now, and every RefreshInterval.
func NewKeyring(fixed *Tokens, store *queue.Tokens, now func() time.Time) *Keyring {
	k := &Keyring{fixed: fixed, store: store, now: now, turn: make(chan struct{}, 1)}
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
		if err := k.catchUp(ctx, lookPause); err != nil {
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

// Refresh takes up the changes of other dispatchers, and ends the lives of the
// tokens that have stopped working.
func (k *Keyring) Refresh(ctx context.Context) error { return k.catchUp(ctx, 0) }

// Unreadable tells of stored tokens that do not work because this release cannot read them.
func (k *Keyring) Unreadable() error { return k.table.Load().unreadable }

// catchUp returns the outcome of a look that began after it was called, and at
// least a pause after the one before. Callers that wait together share one.
func (k *Keyring) catchUp(ctx context.Context, pause time.Duration) error {
	asked := time.Now()
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !k.looked.After(asked) {
		time.Sleep(time.Until(k.looked.Add(pause)))
		if pause > 0 {
			ctx = context.WithoutCancel(ctx) // a stranger who hangs up must not fail the others
		}
		k.looked = time.Now()
		k.failure = k.look(ctx)
	}
	return k.failure
}

func (k *Keyring) look(ctx context.Context) error {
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
				k.table.Store(&table{keys: t.keys, at: t.at}) // without an edition, so that the next read gives new lives
			}
		}
	}
	return err
}

func (k *Keyring) read(ctx context.Context, before *table) (*table, error) {
	t := *before
	edition, err := k.store.Edition(ctx)
	if t.at = k.now(); err != nil || edition == before.edition && edition != "" {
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
