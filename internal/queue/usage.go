package queue

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var usageSampleScript = loadScript("usage_sample")

// scriptStep is the most records that one script is given.
const scriptStep = 200

const day = 24 * time.Hour

// Usage has each tenant's totals by day. No retention applies to them.
type Usage struct{ client connection }

// Sample brings today's session time and stored bytes up to date, for a tenant or else for all.
// Those two grow without any job's end.
func (u *Usage) Sample(ctx context.Context, tenant string) error {
	tenants := []string{tenant}
	if tenant == "" {
		var err error
		// A tenant that stores anything, or has a session, has records.
		if tenants, err = redisOf(u.client).HKeys(ctx, keys.RecordBytes).Result(); err != nil {
			return classify(err)
		}
	}
	for some := range slices.Chunk(tenants, scriptStep) {
		if err := run(ctx, u.client, usageSampleScript, script.Args{"tenant_list": listOf(some)}).Err(); err != nil {
			return err
		}
	}
	return nil
}

// Days returns the totals from the first day to the last, for a tenant or else for all. They are
// in order of day and tenant, and leave out a day on which a tenant used nothing.
func (u *Usage) Days(ctx context.Context, tenant string, first, last time.Time) ([]api.UsageDay, error) {
	replies, err := redisOf(u.client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for at := first; !at.After(last); at = at.Add(day) {
			p.HGetAll(ctx, keys.Usage(strconv.FormatInt(at.Unix()/int64(day.Seconds()), 10)))
		}
		return nil
	})
	if err != nil {
		return nil, classify(err)
	}
	days := []api.UsageDay{}
	for i, reply := range replies {
		totals := integers(reply.(*redis.MapStringStringCmd).Val())
		for _, name := range tenantsOf(totals) {
			if tenant != "" && name != tenant {
				continue
			}
			seconds := func(what string) float64 { return float64(totals[name+":"+what]) / 1e6 }
			days = append(days, api.UsageDay{
				Day: first.AddDate(0, 0, i).Format(time.DateOnly), Tenant: name, Jobs: totals[name+":jobs"],
				SlotSeconds: seconds("slot_us"), CPUSeconds: seconds("cpu_us"), SessionSeconds: seconds("session_us"),
				StoredBytes: totals[name+":stored_bytes"],
			})
		}
	}
	return days, nil
}

// tenantsOf returns the sorted names of the tenants in one day's totals.
func tenantsOf(totals map[string]int64) (tenants []string) {
	for field := range totals {
		tenants = append(tenants, ParseRef(field).Tenant)
	}
	slices.Sort(tenants)
	return slices.Compact(tenants)
}
