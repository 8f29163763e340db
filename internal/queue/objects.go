package queue

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
	"github.com/sandq/sandq/internal/share"
)

var (
	objectBeginScript   = loadScript("object_begin")
	objectAbandonScript = loadScript("object_abandon")
	objectForgetScript  = loadScript("object_forget")
	setLimitScript      = loadScript("store_set_limit")
)

const (
	// MaxUploadTime is how long an object may take to be written.
	MaxUploadTime = time.Hour
	// trashLease is how long an object whose deletion has failed waits for the next try.
	trashLease = 20 * time.Second
)

// Urgency says how much of the store a tenant may fill with a write: the more urgent the write, the more.
// Its value is the multiple of the free room that the tenant may hold afterwards.
// So each step leaves the next one room, and some is always left for other tenants.
type Urgency int

// The urgencies, with what they allow a tenant that has the store to itself.
const (
	// Checkpoint is for saves that nobody has asked for: 67%, and as much of the tenant's max_stored_mb.
	Checkpoint Urgency = 2
	// NewWork is for uploads, inputs, snapshots and hibernation: 80%, and the tenant's max_stored_mb at most.
	NewWork Urgency = share.Ratio
	// AcceptedWork is for what a job has produced: 89%. Jobs start up to 83%.
	AcceptedWork Urgency = 8
	// LastChance is for the output and the sessions of a worker that stops or is drained, and for the fleet's own images: 97%.
	LastChance Urgency = 32
)

// quotaPart returns how much of its max_stored_mb a tenant may fill with such a write, or 0 if the quota does not apply.
func (u Urgency) quotaPart() float64 {
	switch u {
	case Checkpoint:
		return 2.0 / 3
	case NewWork:
		return 1
	}
	return 0
}

// NoRoomError means that a write would take a tenant past its share of the store.
type NoRoomError struct {
	// Stored is what the tenant has, Free what is left of the store, and Wanted the size of the write.
	Stored, Free, Wanted int64
}

func (e *NoRoomError) Error() string {
	return fmt.Sprintf("the tenant stores %d bytes and %d are free, so %d more would pass its share", e.Stored, e.Free, e.Wanted)
}

// Objects knows every object in the store, whose room it takes, and which may be deleted.
type Objects struct{ client connection }

// Begin counts an object against its tenant before it is written, or counts more for one that outgrows
// its size. Unless a blob or a job owns it within MaxUploadTime, it becomes trash. A refusal is a
// *NoRoomError or a *QuotaError.
func (o *Objects) Begin(ctx context.Context, tenant, object string, size int64, urgency Urgency) error {
	reply, err := run(ctx, o.client, objectBeginScript, script.Args{
		"tenant":         tenant,
		"object":         object,
		"size":           size,
		"ratio":          int(urgency),
		"quota_part":     urgency.quotaPart(),
		"trash_after_us": (MaxUploadTime + time.Minute).Microseconds(),
	}).Slice()
	if text(reply, 0) == "share" {
		return &NoRoomError{Stored: integer(text(reply, 1)), Free: integer(text(reply, 2)), Wanted: size}
	}
	return cmp.Or(err, refusal(reply))
}

// Abandon makes an object that was begun trash at once.
func (o *Objects) Abandon(ctx context.Context, object string) error {
	return run(ctx, o.client, objectAbandonScript, script.Args{"object": object}).Err()
}

// LeaseTrash returns some objects that nothing needs. They come again unless Forget is told of them.
func (o *Objects) LeaseTrash(ctx context.Context) ([]string, error) {
	return leaseDue(ctx, o.client, keys.Trash, trashLease)
}

// Forget gives back the room of objects that have been deleted.
func (o *Objects) Forget(ctx context.Context, objects []string) error {
	return run(ctx, o.client, objectForgetScript, script.Args{"object_list": listOf(objects)}).Err()
}

// Unknown returns those of some objects that have no owner, are no trash, and are not being written.
func (o *Objects) Unknown(ctx context.Context, objects []string) (strays []string, err error) {
	known, err := redisOf(o.client).SMIsMember(ctx, keys.Objects, listOf(objects)...).Result()
	for i := range known {
		if !known[i] {
			strays = append(strays, objects[i])
		}
	}
	return strays, classify(err)
}

// SetLimit sets how many bytes all objects may take together.
func (o *Objects) SetLimit(ctx context.Context, bytes int64) error {
	return run(ctx, o.client, setLimitScript, script.Args{"limit": bytes}).Err()
}

// Levels is how full the object store is, and what each tenant takes of it and of Redis. All are in bytes.
type Levels struct {
	// Limit is 0 until a dispatcher has set it.
	Limit, Used     int64
	Stored, Records map[string]int64
	// OutOfRoom has the tenants whose backlogs wait for room.
	OutOfRoom map[string]bool
}

// Levels returns the levels as they are now.
func (o *Objects) Levels(ctx context.Context) (Levels, error) {
	p := redisOf(o.client).TxPipeline()
	store := p.HGetAll(ctx, keys.Store)
	stored := p.HGetAll(ctx, keys.StoredBytes)
	records := p.HGetAll(ctx, keys.RecordBytes)
	outOfRoom := p.SMembers(ctx, keys.TenantsOutOfRoom)
	if _, err := p.Exec(ctx); err != nil {
		return Levels{}, classify(err)
	}
	levels := Levels{
		Limit: integer(store.Val()["limit"]), Used: integer(store.Val()["used"]),
		Stored: integers(stored.Val()), Records: integers(records.Val()), OutOfRoom: map[string]bool{},
	}
	for _, tenant := range outOfRoom.Val() {
		levels.OutOfRoom[tenant] = true
	}
	return levels, nil
}
