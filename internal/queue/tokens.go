package queue

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var tokenReplaceScript = loadScript("token_replace")

// Tokens stores the records of API tokens, which are opaque here.
type Tokens struct{ client connection }

// Edition returns a word that changes whenever a token does. It is random, so that
// not even a Redis that has lost its data repeats one.
func (t *Tokens) Edition(ctx context.Context) (string, error) {
	edition, err := redisOf(t.client).Get(ctx, keys.TokenEdition).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return edition, classify(err)
}

// All returns the record of every token, by id.
func (t *Tokens) All(ctx context.Context) (map[string]string, error) {
	records, err := redisOf(t.client).HGetAll(ctx, keys.Tokens).Result()
	return records, classify(err)
}

// Add stores a token's record unless its id has one, and forgets some others.
func (t *Tokens) Add(ctx context.Context, id string, record []byte, forget []string) error {
	_, err := redisOf(t.client).TxPipelined(ctx, func(p redis.Pipeliner) error {
		p.HSetNX(ctx, keys.Tokens, id, record)
		if len(forget) > 0 {
			p.HDel(ctx, keys.Tokens, forget...)
		}
		p.Set(ctx, keys.TokenEdition, api.NewID(), 0)
		return nil
	})
	return classify(err)
}

// Replace changes a token's record, even in a Redis that is full.
func (t *Tokens) Replace(ctx context.Context, id string, record []byte) error {
	return run(ctx, t.client, tokenReplaceScript, script.Args{"id": id, "record": record, "edition": api.NewID()}).Err()
}
