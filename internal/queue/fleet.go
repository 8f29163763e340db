package queue

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// maxAged bounds the jobs of one list that a census looks at for their age.
const maxAged = 500

// census is one count of the fleet. It is made of plain reads and no script, so it
// never holds up a job, and its numbers are from slightly different moments.
type census struct {
	client   *redis.Client
	workers  *Workers
	sessions *Sessions
	now      time.Time
	groups   map[string]*groupCount
	tenants  map[string]*api.TenantStatus
	// aged are queued jobs, among which is the oldest of each group.
	aged []Ref
}

// Fleet describes the fleet as a whole, and says why a job waits.
type Fleet struct {
	client   *redis.Client
	workers  *Workers
	sessions *Sessions
}

// Census describes these groups and any other that is in use, and the tenants that have work.
func (f *Fleet) Census(ctx context.Context, groups []string) (*api.FleetStatus, error) {
	c := &census{client: f.client, workers: f.workers, sessions: f.sessions, groups: map[string]*groupCount{}, tenants: map[string]*api.TenantStatus{}}
	for _, name := range groups {
		c.group(name)
	}
	for _, step := range []func(context.Context) error{c.countWorkers, c.countJobs, c.countBacklogs, c.findOldest} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	status := &api.FleetStatus{Groups: []api.GroupStatus{}, Tenants: []api.TenantStatus{}}
	for _, name := range slices.Sorted(maps.Keys(c.groups)) {
		status.Groups = append(status.Groups, c.groups[name].describe())
	}
	for _, name := range slices.Sorted(maps.Keys(c.tenants)) {
		if t := c.tenants[name]; t.Backlog+t.Active > 0 {
			status.Tenants = append(status.Tenants, *t)
		}
	}
	return status, nil
}

func (c *census) group(name string) *groupCount {
	c.groups[name] = cmp.Or(c.groups[name], &groupCount{GroupStatus: api.GroupStatus{Name: name, Results: map[api.Status]int64{}}})
	return c.groups[name]
}

func (c *census) tenant(name string) *api.TenantStatus {
	c.tenants[name] = cmp.Or(c.tenants[name], &api.TenantStatus{Name: name})
	return c.tenants[name]
}

// read runs the commands of ask in one round trip, and then all that it gave to then.
func (c *census) read(ctx context.Context, ask func(p redis.Pipeliner, then func(func()))) error {
	var later []func()
	p := c.client.Pipeline()
	ask(p, func(use func()) { later = append(later, use) })
	if _, err := p.Exec(ctx); err != nil {
		return classify(err)
	}
	for _, use := range later {
		use()
	}
	return nil
}

func (c *census) countWorkers(ctx context.Context) error {
	workers, err := c.workers.List(ctx)
	if err != nil {
		return err
	}
	for _, w := range workers {
		g := c.group(w.Group)
		g.workers = append(g.workers, w)
		c.aged = append(c.aged, parseRefs(slices.Collect(maps.Keys(w.waits)))...)
	}
	absent, err := c.client.ZRange(ctx, keys.AbsentWorkers, 0, -1).Result()
	if err != nil {
		return classify(err)
	}
	for _, id := range absent {
		var session *SessionRecord
		ref, err := c.client.SRandMember(ctx, keys.HostedSessions(id)).Result()
		err = notFound(classify(err))
		if err == nil {
			session, err = c.sessions.Get(ctx, ParseRef(ref))
		}
		if err == nil {
			c.group(session.meta.Group).absent++
		} else if !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

func (c *census) countJobs(ctx context.Context) (failure error) {
	err := c.read(ctx, func(p redis.Pipeliner, then func(func())) {
		each := func(key string, use func(field, value string)) {
			hash := p.HGetAll(ctx, key)
			then(func() {
				for field, value := range hash.Val() {
					use(field, value)
				}
			})
		}
		each(keys.QueuedByGroup, func(group, n string) { c.group(group).Queued = integer(n) })
		each(keys.RunningByGroup, func(group, n string) { c.group(group).Running = integer(n) })
		each(keys.Active, func(tenant, n string) { c.tenant(tenant).Active = integer(n) })
		each(keys.Shares, func(tenant, packed string) {
			var share Share
			failure = cmp.Or(failure, codec.Unmarshal([]byte(packed), &share))
			c.tenant(tenant).MaxRunning = int64(share.MaxRunning)
		})
		// These two also have groups that are no longer in use.
		each(keys.LastWorkerSlots, func(group, slots string) {
			if g := c.groups[group]; g != nil {
				g.lastSize = integer(slots)
			}
		})
		each(keys.Results, func(field, n string) {
			if group, status, _ := strings.Cut(field, ":"); c.groups[group] != nil {
				c.groups[group].Results[api.Status(status)] = integer(n)
			}
		})
		now, delayed := p.Time(ctx), p.ZRange(ctx, keys.Delayed, 0, maxAged-1)
		then(func() { c.now, c.aged = now.Val(), append(c.aged, parseRefs(delayed.Val())...) })
	})
	return cmp.Or(err, failure)
}

// findOldest leaves out the jobs of sessions, which wait for each other.
func (c *census) findOldest(ctx context.Context) error {
	records, err := readJobs(ctx, c.client, c.aged)
	for _, record := range records {
		if g := c.groups[record.Group()]; g != nil && record.Status() == api.StatusQueued && record.meta.Session == "" {
			g.BacklogAgeS, g.unbound = max(g.BacklogAgeS, c.now.Sub(record.CreatedAt()).Seconds()), true
		}
	}
	return err
}

// ResultCounts returns how many jobs of the whole fleet have ended with each status.
func (f *Fleet) ResultCounts(ctx context.Context) (map[api.Status]int64, error) {
	fields, err := f.client.HGetAll(ctx, keys.Results).Result()
	totals := map[api.Status]int64{}
	for field, n := range fields {
		_, status, _ := strings.Cut(field, ":")
		totals[api.Status(status)] += integer(n)
	}
	return totals, classify(err)
}

// Load is what one group of workers has to do, and what it has to do it with.
type Load struct{ Queued, Running, Slots, LowDiskSlots int64 }

// Loads returns the load of each group that has jobs or workers.
func (f *Fleet) Loads(ctx context.Context) (map[string]Load, error) {
	p := f.client.TxPipeline()
	var counts []*redis.MapStringStringCmd
	for _, key := range []string{keys.QueuedByGroup, keys.RunningByGroup, keys.Slots, keys.LowDiskSlots} {
		counts = append(counts, p.HGetAll(ctx, key))
	}
	if _, err := p.Exec(ctx); err != nil {
		return nil, classify(err)
	}
	loads := map[string]Load{}
	for _, count := range counts {
		for group := range count.Val() {
			of := func(i int) int64 { return integer(counts[i].Val()[group]) }
			loads[group] = Load{Queued: of(0), Running: of(1), Slots: of(2), LowDiskSlots: of(3)}
		}
	}
	return loads, nil
}
