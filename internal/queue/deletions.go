package queue

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var deleteOutputScript = loadScript("job_delete_output")

// Deletions frees what jobs, batches, snapshots and blobs take before the fleet's retention has passed.
type Deletions struct{ client connection }

// DeleteOutput deletes the output, reports and files of final jobs. The jobs themselves stay.
func (d *Deletions) DeleteOutput(ctx context.Context, records ...*Record) error {
	var list []any
	for _, record := range records {
		list = append(list, record.Ref.String(), record.meta.Created, codec.MustMarshal(record.Result.withoutOutput()))
	}
	return run(ctx, d.client, deleteOutputScript, script.Args{"job_list": list}).Err()
}

// DeleteExpiredOutput is DeleteOutput for all jobs whose own retention has passed.
func (d *Deletions) DeleteExpiredOutput(ctx context.Context) error {
	for {
		names, err := leaseDue(ctx, d.client, keys.OutputExpiries, 5*time.Second)
		if err != nil || len(names) == 0 {
			return err
		}
		records, err := readJobs(ctx, d.client, parseRefs(names))
		if err != nil {
			return err
		}
		// An id may have been forgotten, and taken by a new job, since the lease.
		records = slices.DeleteFunc(records, func(r *Record) bool { return !r.Status().Final() })
		if err := d.DeleteOutput(ctx, records...); err != nil {
			return err
		}
	}
}

// Purge deletes a tenant's batches and the output of its jobs if they ended at least age ago, and its
// snapshots and blobs if they were last used that long ago. It leaves all that unfinished work or a session needs, and
// the snapshots that have a lifetime of their own.
// Unless withSessions is set, it also leaves snapshots and the jobs of sessions.
func (d *Deletions) Purge(ctx context.Context, tenant string, age time.Duration, withSessions bool) (purged api.Purged, err error) {
	now, err := redisOf(d.client).Time(ctx).Result()
	if err != nil {
		return purged, classify(err)
	}
	before := now.Add(-age).UnixMicro()
	batches, blobs, snapshots := Batches{d.client}, Blobs{d.client}, Snapshots{d.client}

	purged.Batches, err = d.deleteOld(ctx, keys.IdleBatches, tenant, before, func(name string) error {
		ref := BatchRef(ParseRef(name))
		if err := batches.deleteIfIdleBefore(ctx, ref, before); err != nil {
			return err
		}
		return batches.CompleteWork(ctx, ref, func(string) {})
	})
	if err == nil {
		purged.Jobs, err = d.purgeJobs(ctx, tenant, before, withSessions)
	}
	if err == nil && withSessions {
		purged.Snapshots, err = d.deleteOld(ctx, keys.SnapshotUses, tenant, before, func(name string) error {
			_, err := snapshots.deleteIfUsedBefore(ctx, ParseRef(name), before)
			return err
		})
	}
	if err == nil {
		purged.Blobs, err = d.deleteOld(ctx, keys.BlobUses, tenant, before, func(name string) error {
			_, err := blobs.deleteIfUsedBefore(ctx, name, before)
			return err
		})
	}
	return purged, err
}

// deleteOld calls remove with each of a tenant's members of a sorted set whose time is not after before.
// It returns how many were deleted.
func (d *Deletions) deleteOld(ctx context.Context, key, tenant string, before int64, remove func(name string) error) (deleted int64, _ error) {
	pairs := redisOf(d.client).ZScan(ctx, key, 0, tenant+":*", 1000).Iterator() // a tenant's name has no wildcard
	items, stop := iter.Pull(pairs.Vals(ctx))
	defer stop()
	for name, more := items(); more; name, more = items() {
		score, _ := items()
		if at, err := strconv.ParseFloat(score, 64); err != nil || at > float64(before) {
			continue
		}
		switch err := remove(name); {
		case err == nil:
			deleted++
		case !errors.Is(err, ErrInUse) && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrExpired):
			return deleted, err
		}
	}
	return deleted, classify(pairs.Err())
}

func (d *Deletions) purgeJobs(ctx context.Context, tenant string, before int64, withSessions bool) (deleted int64, _ error) {
	jobs := Jobs{d.client}
	for cursor := int64(0); ; {
		records, next, err := jobs.List(ctx, tenant, cursor, scriptStep)
		records = slices.DeleteFunc(records, func(r *Record) bool {
			return !r.Status().Final() || r.meta.Deleted || r.meta.Finished > before || r.meta.Session != "" && !withSessions
		})
		if err == nil && len(records) > 0 {
			err = d.DeleteOutput(ctx, records...)
		}
		if err != nil {
			return deleted, err
		}
		deleted += int64(len(records))
		if cursor = next; cursor == 0 {
			return deleted, nil
		}
	}
}
