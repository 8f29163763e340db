package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/queue/keys"
)

// The quotas that the ledger enforces, by their names in the config file.
const (
	QuotaQueued   = "max_queued"
	QuotaSessions = "max_sessions"
	QuotaStored   = "max_stored_mb"
)

// QuotaError means that a tenant has as much as its quota allows.
type QuotaError struct {
	Quota string
	Limit int64
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("the tenant is at its %s of %d", e.Quota, e.Limit)
}

// quotaRefusal reads the reply {"quota", name, limit}, and is nil for any other.
func quotaRefusal(reply []any) error {
	if text(reply, 0) != "quota" {
		return nil
	}
	return &QuotaError{Quota: text(reply, 1), Limit: integer(text(reply, 2))}
}

// StoredBytes returns the size of all of a tenant's blobs.
func (l *Ledger) StoredBytes(ctx context.Context, tenant string) (int64, error) {
	bytes, err := l.client.HGet(ctx, keys.StoredBytes, tenant).Int64()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	return bytes, classify(err)
}
