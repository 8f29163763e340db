// Package storageerr words the refusals of a tenant that has no room in the object store. Both
// dispatchers and workers give them.
package storageerr

import (
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/share"
)

// RetryWhenFull is how long a caller is told to wait when there is no room.
const RetryWhenFull = 5 * time.Second

// HowToFreeRoom is the advice to such a tenant.
const HowToFreeRoom = `Delete what is no longer needed with "sandq purge", "sandq batch delete" or "sandq job delete". To delete as you go, give "sandq batch run" --delete-saved, or set retention_s.`

const howToAddRoom = "The operator can raise --storage-mb, or max_mb in --s3-url."

// OverShare is for a tenant that is at its share of the store.
func OverShare(over *queue.NoRoomError) *api.Error {
	return overShare("the tenant stores", over).Suggest("%s %s", HowToFreeRoom, howToAddRoom)
}

// ImagesOverShare is OverShare for the fleet's images.
func ImagesOverShare(over *queue.NoRoomError) *api.Error {
	return overShare("images take", over).Suggest(`Remove images with "sandq image remove", or purge a tenant. %s`, howToAddRoom)
}

func overShare(whoStores string, over *queue.NoRoomError) *api.Error {
	refusal := api.NewError(api.CodeStorageFull, "%s %s, and the rest of the store is in use or kept for other tenants", whoStores, Mebibytes(over.Stored))
	if over.Wanted > 0 {
		refusal.Message = fmt.Sprintf("there is no room for %s more: %s", Mebibytes(over.Wanted), refusal.Message)
	}
	refusal.Details.Rule = api.RuleStorageShare
	// Otherwise no deletion by this tenant would make room.
	refusal.Retryable = over.Wanted <= max(share.Room(0, over.Free+over.Stored), 0)
	return refusal.RetryAfter(RetryWhenFull)
}

// OverQuota is for a tenant that is at its max_stored_mb.
func OverQuota(over *queue.QuotaError) *api.Error {
	refusal := api.NewError(api.CodeQuotaExceeded, "what the tenant stores would pass its quota of %d MiB", over.Limit).Limit(float64(over.Limit))
	refusal.Details.Rule = over.Quota
	return refusal.RetryAfter(RetryWhenFull).Suggest("%s The operator can raise max_stored_mb.", HowToFreeRoom)
}

// Mebibytes writes a size for a message.
func Mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
