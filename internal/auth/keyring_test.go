//go:build linux

package auth_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

// rig is the keyrings of two dispatchers, on a clock that the test moves.
type rig struct {
	*testing.T
	server      *testenv.Redis
	redis       *redis.Client
	here, there *auth.Keyring
	now         time.Time
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, server: testenv.StartRedis(t), now: time.Now()}
	ledger, err := queue.Open(t.Context(), r.server.URL())
	testenv.Must(t, err)
	fixed, err := auth.NewTokens(map[string]string{auth.DefaultTenant: secret})
	testenv.Must(t, err)
	clock := func() time.Time { return r.now }
	r.here, r.there = auth.NewKeyring(fixed, ledger.Tokens, clock), auth.NewKeyring(fixed, ledger.Tokens, clock)
	r.redis = redis.NewClient(&redis.Options{Addr: r.server.Addr(), Password: r.server.Password})
	t.Cleanup(func() {
		ledger.Close()
		_ = r.redis.Close()
	})
	return r
}

// create returns a token that was made here, and its life there.
func (r *rig) create(expiresInS float64) (*api.NewToken, context.Context) {
	token, err := r.here.Create(r.Context(), &api.TokenRequest{Tenant: "a", ExpiresInS: expiresInS}, auth.Identity{})
	testenv.Must(r, err)
	owner, err := r.there.Identify(r.Context(), token.Secret)
	testenv.Must(r, err)
	return token, owner.Life
}

// want checks the refusal there, or with "" that there is none.
func (r *rig) want(token, refusal string) {
	r.Helper()
	if _, err := r.there.Identify(r.Context(), token); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
		r.Errorf("got %v, want %q", err, refusal)
	}
}

func (r *rig) gets() int {
	stats := r.redis.InfoMap(r.Context(), "commandstats").Val()["Commandstats"]["cmdstat_get"]
	calls, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
	n, err := strconv.Atoi(calls)
	testenv.Must(r, err)
	return n
}

func TestOneRefreshEndsRevokedAndExpiredTokensAndNoOther(t *testing.T) {
	r := newRig(t)
	revoked, revokedLife := r.create(0)
	brief, briefLife := r.create(10)
	kept, keptLife := r.create(0)
	testenv.Must(t, r.redis.ConfigSet(t.Context(), "maxmemory", "1").Err()) // a full Redis must not keep a token alive
	_, err := r.here.Revoke(t.Context(), revoked.ID)
	testenv.Must(t, errors.Join(err, r.redis.ConfigSet(t.Context(), "maxmemory", "0").Err()))
	r.now = r.now.Add(10 * time.Second)
	r.want(brief.Secret, "expired")
	testenv.Must(t, r.there.Refresh(t.Context()))
	r.want(revoked.Secret, "revoked")
	r.want(kept.Secret, "")
	if revokedLife.Err() == nil || briefLife.Err() == nil || keptLife.Err() != nil {
		t.Errorf("their lives are %v, %v and %v", revokedLife.Err(), briefLife.Err(), keptLife.Err())
	}
	r.now = r.now.Add(25 * time.Hour)
	r.create(0)
	if tokens, err := r.there.List(t.Context(), "a"); err != nil || len(tokens) != 2 || tokens[0].ID != kept.ID {
		t.Errorf("a day later there are %v, %v", tokens, err)
	}
}

func TestKnownTokensCostRedisNothingAndUnknownOnesAFixedRate(t *testing.T) {
	r := newRig(t)
	token, _ := r.create(0)
	before := r.gets()
	for range 100 {
		r.want(token.Secret, "")
		r.want("not even the form", "not known")
	}
	if gets := r.gets() - before; gets != 0 {
		t.Errorf("they took %d calls", gets)
	}
	var strangers errgroup.Group
	start := time.Now()
	for range 2000 {
		strangers.Go(func() error {
			r.want(token.Secret[:19]+api.NewID(), "not known")
			return nil
		})
	}
	testenv.Must(t, strangers.Wait())
	if gets, most := r.gets()-before, 1+int(20*time.Since(start).Seconds()); gets == 0 || gets > most {
		t.Errorf("unknown tokens took %d calls, want 1 to %d", gets, most)
	}
}

func TestStoredTokensOutlastAShortOutageButNotALongOne(t *testing.T) {
	r := newRig(t)
	token, life := r.create(0)
	r.server.Kill()
	for _, refusal := range []string{"", "cannot be checked"} {
		r.now = r.now.Add(40 * time.Second)
		if err := r.there.Refresh(t.Context()); !queue.Temporary(err) || (life.Err() == nil) != (refusal == "") {
			t.Errorf("the refresh gave %v, and the life is %v", err, life.Err())
		}
		r.want(token.Secret, refusal)
		r.want(secret, "")
	}
	r.server.Restart(t)
	testenv.Eventually(t, "Redis answers", func() bool { return r.there.Refresh(t.Context()) == nil })
	if owner, err := r.there.Identify(t.Context(), token.Secret); err != nil || owner.Life.Err() != nil {
		t.Errorf("after the outage: %+v, %v", owner, err)
	}
}

func TestTokenOfANewerFormatIsRefusedAndOthersWork(t *testing.T) {
	r := newRig(t)
	newer, _ := r.create(0)
	var record map[string]any
	testenv.Must(t, codec.Unmarshal([]byte(r.redis.HGet(t.Context(), "sandq:tokens", newer.ID).Val()), &record))
	record["v"] = 2
	testenv.Must(t, r.redis.HSet(t.Context(), "sandq:tokens", newer.ID, codec.MustMarshal(record)).Err())
	other, _ := r.create(0)
	r.want(newer.Secret, "not known")
	r.want(other.Secret, "")
	if err := r.there.Unreadable(); err == nil || !strings.Contains(err.Error(), newer.ID+": it has format version 2") {
		t.Errorf("got %v", err)
	}
}
