package queue

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// maxAgeSample bounds the jobs of one list that a census looks at for their age.
const maxAgeSample = 500

// Census is one count of the fleet. It is made of plain reads, so it never holds up a
// job, and its numbers are from slightly different moments.
type Census struct {
	Groups  map[string]*GroupCount
	Tenants map[string]*api.TenantStatus
}

// GroupCount is what a census has found of one group.
type GroupCount struct {
	Queued, Running int64
	// Startable counts the jobs that a free slot would start now, and Capped those that
	// wait for their tenants' caps.
	Startable, Capped int64
	// OutOfRoom counts those that wait for room in the store.
	OutOfRoom int64
	// HasBacklog says that a job outside a session is queued. BacklogAge is that of the oldest.
	HasBacklog bool
	BacklogAge time.Duration
	Results    map[api.Status]int64

	Workers []WorkerRecord
	// AbsentWorkers counts the dead workers for which sessions still wait.
	AbsentWorkers int
	// LastWorkerSlots is the slots of the last worker that joined, if one ever has.
	LastWorkerSlots int64
	// SessionRefused says that a session has found no room lately.
	SessionRefused bool
}

func (c *Census) group(name string) *GroupCount {
	if c.Groups[name] == nil {
		c.Groups[name] = &GroupCount{Results: map[api.Status]int64{}}
	}
	return c.Groups[name]
}

func (c *Census) tenant(name string) *api.TenantStatus {
	if c.Tenants[name] == nil {
		c.Tenants[name] = &api.TenantStatus{Name: name}
	}
	return c.Tenants[name]
}

// Census counts these groups and any other that is in use, and the tenants that have work or a share.
func (f *Fleet) Census(ctx context.Context, groups []string) (*Census, error) {
	c := &counting{Census: &Census{Groups: map[string]*GroupCount{}, Tenants: map[string]*api.TenantStatus{}}}
	for _, name := range groups {
		c.group(name)
	}
	for _, step := range []func(context.Context, *counting) error{
		f.countWorkers, f.countAbsentWorkers, f.readCounters, f.countTickets, f.countBacklogs, f.findOldestJobs,
	} {
		if err := step(ctx, c); err != nil {
			return nil, err
		}
	}
	return c.Census, nil
}

// counting is a census that is under way, with what its steps leave for later ones.
type counting struct {
	*Census
	now time.Time
	// waiting has the places where a tenant may have backlogs.
	waiting map[tenantLane]bool
	// ageSample has queued jobs, among which is the oldest of each group.
	ageSample []Ref
}

type tenantLane struct{ group, lane, tenant string }

func (f *Fleet) countWorkers(ctx context.Context, c *counting) error {
	workers, err := f.workers.List(ctx)
	if err != nil {
		return err
	}
	for _, worker := range workers {
		group := c.group(worker.Group)
		group.Workers = append(group.Workers, worker)
		for ref := range worker.Waits {
			c.ageSample = append(c.ageSample, ParseRef(ref))
		}
	}
	return nil
}

func (f *Fleet) countAbsentWorkers(ctx context.Context, c *counting) error {
	absent, err := redisOf(f.client).ZRange(ctx, keys.AbsentWorkers, 0, -1).Result()
	if err != nil {
		return classify(err)
	}
	for _, worker := range absent {
		group, err := f.groupOfAbsentWorker(ctx, worker)
		switch {
		case err == nil:
			c.group(group).AbsentWorkers++
		case !errors.Is(err, ErrNotFound):
			return err
		}
	}
	return nil
}

// groupOfAbsentWorker asks one of its sessions, because its own record is gone.
func (f *Fleet) groupOfAbsentWorker(ctx context.Context, worker string) (string, error) {
	ref, err := redisOf(f.client).SRandMember(ctx, keys.HostedSessions(worker)).Result()
	if err != nil {
		return "", notFound(classify(err))
	}
	session, err := f.sessions.Get(ctx, ParseRef(ref))
	if err != nil {
		return "", err
	}
	return session.meta.Group, nil
}

func (f *Fleet) readCounters(ctx context.Context, c *counting) error {
	p := redisOf(f.client).Pipeline()
	queued := p.HGetAll(ctx, keys.QueuedByGroup)
	running := p.HGetAll(ctx, keys.RunningByGroup)
	active := p.HGetAll(ctx, keys.Active)
	shares := p.HGetAll(ctx, keys.Shares)
	lastSlots := p.HGetAll(ctx, keys.LastWorkerSlots)
	results := p.HGetAll(ctx, keys.Results)
	outOfRoom := p.SMembers(ctx, keys.TenantsOutOfRoom)
	now := p.Time(ctx)
	delayed := p.ZRange(ctx, keys.Delayed, 0, maxAgeSample-1)
	if _, err := p.Exec(ctx); err != nil {
		return classify(err)
	}

	c.now = now.Val()
	c.ageSample = append(c.ageSample, parseRefs(delayed.Val())...)
	for group, n := range queued.Val() {
		c.group(group).Queued = integer(n)
	}
	for group, n := range running.Val() {
		c.group(group).Running = integer(n)
	}
	for tenant, n := range active.Val() {
		c.tenant(tenant).Active = integer(n)
	}
	for _, tenant := range outOfRoom.Val() {
		c.tenant(tenant).OutOfRoom = true
	}
	for tenant, packed := range shares.Val() {
		var share Share
		if err := codec.Unmarshal([]byte(packed), &share); err != nil {
			return err
		}
		c.tenant(tenant).MaxRunning = int64(share.MaxRunning)
	}
	// These two also have groups that are no longer in use.
	for name, group := range c.Groups {
		group.LastWorkerSlots = integer(lastSlots.Val()[name])
	}
	for field, n := range results.Val() {
		name, status, _ := strings.Cut(field, ":")
		if group := c.Groups[name]; group != nil {
			group.Results[api.Status(status)] = integer(n)
		}
	}
	return nil
}

// countTickets also finds the tenants that wait in each lane, and the groups that have refused a session.
func (f *Fleet) countTickets(ctx context.Context, c *counting) error {
	type laneReplies struct {
		group, lane       string
		tenants, ticketed *redis.StringSliceCmd
		tickets           *redis.IntCmd
	}
	var lanes []laneReplies
	refusals := map[string]*redis.IntCmd{}
	p := redisOf(f.client).Pipeline()
	for name, group := range c.Groups {
		refusals[name] = p.Exists(ctx, keys.SessionRefused(name))
		if group.Queued == 0 {
			continue
		}
		for _, lane := range []string{lane(name, true), lane(name, false)} {
			lanes = append(lanes, laneReplies{
				group:    name,
				lane:     lane,
				tenants:  p.ZRange(ctx, keys.TenantTurns(lane), 0, -1),
				tickets:  p.ZCard(ctx, keys.Ticketed(lane)),
				ticketed: p.ZRange(ctx, keys.Ticketed(lane), 0, maxAgeSample-1),
			})
		}
	}
	if _, err := p.Exec(ctx); err != nil {
		return classify(err)
	}

	for name, refusal := range refusals {
		c.Groups[name].SessionRefused = refusal.Val() > 0
	}
	c.waiting = map[tenantLane]bool{}
	for _, replies := range lanes {
		c.Groups[replies.group].Startable += replies.tickets.Val()
		c.ageSample = append(c.ageSample, parseRefs(replies.ticketed.Val())...)
		for _, tenant := range replies.tenants.Val() {
			c.waiting[tenantLane{replies.group, replies.lane, tenant}] = true
		}
		// A tenant at its cap has no turn, so each that has a cap is tried. Nor has one that is out of room.
		for name, tenant := range c.Tenants {
			if tenant.MaxRunning > 0 || tenant.OutOfRoom {
				c.waiting[tenantLane{replies.group, replies.lane, name}] = true
			}
		}
	}
	return nil
}

// countBacklogs reads the flows of the tenants that wait, and then the backlog of each flow.
func (f *Fleet) countBacklogs(ctx context.Context, c *counting) error {
	flows := map[tenantLane]*redis.StringSliceCmd{}
	p := redisOf(f.client).Pipeline()
	for place := range c.waiting {
		flows[place] = p.ZRange(ctx, keys.FlowTurns(place.lane, place.tenant), 0, -1)
	}
	if _, err := p.Exec(ctx); err != nil {
		return classify(err)
	}

	type owner struct{ group, tenant string }
	type backlogReplies struct {
		owner owner
		size  *redis.IntCmd
		first *redis.StringSliceCmd
	}
	var backlogs []backlogReplies
	for place, names := range flows {
		for _, flow := range names.Val() {
			key := keys.Backlog(place.lane, place.tenant, flow)
			backlogs = append(backlogs, backlogReplies{owner{place.group, place.tenant}, p.ZCard(ctx, key), p.ZRange(ctx, key, 0, 0)})
		}
	}
	if _, err := p.Exec(ctx); err != nil {
		return classify(err)
	}

	sizes := map[owner]int64{}
	for _, backlog := range backlogs {
		sizes[backlog.owner] += backlog.size.Val()
		for _, id := range backlog.first.Val() {
			c.ageSample = append(c.ageSample, Ref{backlog.owner.tenant, id})
		}
	}
	for owner, size := range sizes {
		tenant := c.tenant(owner.tenant)
		tenant.Backlog += size
		if tenant.OutOfRoom {
			c.Groups[owner.group].OutOfRoom += size
			continue
		}
		startable := size
		if tenant.MaxRunning > 0 {
			startable = min(size, max(tenant.MaxRunning-tenant.Active, 0))
		}
		c.Groups[owner.group].Startable += startable
		c.Groups[owner.group].Capped += size - startable
	}
	return nil
}

// findOldestJobs leaves out the jobs of sessions, which wait for each other.
func (f *Fleet) findOldestJobs(ctx context.Context, c *counting) error {
	records, err := readJobs(ctx, f.client, c.ageSample)
	for _, record := range records {
		group := c.Groups[record.Group()]
		if group != nil && record.Status() == api.StatusQueued && record.meta.Session == "" {
			group.HasBacklog = true
			group.BacklogAge = max(group.BacklogAge, c.now.Sub(record.CreatedAt()))
		}
	}
	return err
}
