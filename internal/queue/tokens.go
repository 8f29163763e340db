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

// TokenEdition returns a word that changes whenever a token does. It is random, so that
// not even a Redis that has lost its data repeats one.
func (l *Ledger) TokenEdition(ctx context.Context) (string, error) {
	edition, err := l.client.Get(ctx, keys.TokenEdition).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return edition, classify(err)
}

// Tokens returns the record of every token, by id.
func (l *Ledger) Tokens(ctx context.Context) (map[string]string, error) {
	records, err := l.client.HGetAll(ctx, keys.Tokens).Result()
	return records, classify(err)
}

// AddToken stores a token's record unless its id has one, and forgets some others.
func (l *Ledger) AddToken(ctx context.Context, id string, record []byte, forget []string) error {
	_, err := l.client.TxPipelined(ctx, func(p redis.Pipeliner) error {
		p.HSetNX(ctx, keys.Tokens, id, record)
		if len(forget) > 0 {
			p.HDel(ctx, keys.Tokens, forget...)
		}
		p.Set(ctx, keys.TokenEdition, api.NewID(), 0)
		return nil
	})
	return classify(err)
}

// ReplaceToken changes a token's record, even in a Redis that is full.
func (l *Ledger) ReplaceToken(ctx context.Context, id string, record []byte) error {
	return l.run(ctx, tokenReplaceScript, script.Args{"id": id, "record": record, "edition": api.NewID()}).Err()
}
