package queue

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/queue/keys"
)

// part is what one tenant has in one lane.
type part struct{ group, lane, tenant string }

// countBacklogs follows the turns down to each backlog, with one round trip for each level.
func (c *census) countBacklogs(ctx context.Context) error {
	parts, err := c.findParts(ctx)
	if err != nil {
		return err
	}
	flows := map[part]*redis.StringSliceCmd{}
	err = c.read(ctx, func(p redis.Pipeliner, _ func(func())) {
		for part := range parts {
			flows[part] = p.ZRange(ctx, keys.FlowTurns(part.lane, part.tenant), 0, -1)
		}
	})
	if err != nil {
		return err
	}
	backlogs := map[part]int64{} // by group and tenant only
	err = c.read(ctx, func(p redis.Pipeliner, then func(func())) {
		for of, names := range flows {
			for _, flow := range names.Val() {
				key := keys.Backlog(of.lane, of.tenant, flow)
				size, first := p.ZCard(ctx, key), p.ZRange(ctx, key, 0, 0)
				then(func() {
					backlogs[part{group: of.group, tenant: of.tenant}] += size.Val()
					for _, id := range first.Val() {
						c.aged = append(c.aged, Ref{of.tenant, id})
					}
				})
			}
		}
	})
	for of, size := range backlogs {
		g, t, startable := c.group(of.group), c.tenant(of.tenant), size
		if t.MaxRunning > 0 {
			startable = min(size, max(t.MaxRunning-t.Active, 0))
		}
		t.Backlog, g.startable, g.Capped = t.Backlog+size, g.startable+startable, g.Capped+size-startable
	}
	return err
}

// findParts also counts the tickets. A tenant at its cap has no turn, so each that has a cap is tried.
func (c *census) findParts(ctx context.Context) (map[part]bool, error) {
	parts := map[part]bool{}
	return parts, c.read(ctx, func(p redis.Pipeliner, then func(func())) {
		for name, g := range c.groups {
			refused := p.Exists(ctx, keys.SessionRefused(name))
			then(func() { g.sessionRefused = refused.Val() > 0 })
			if g.Queued == 0 {
				continue
			}
			for _, lane := range []string{lane(name, true), lane(name, false)} {
				turns := p.ZRange(ctx, keys.TenantTurns(lane), 0, -1)
				tickets, ticketed := p.ZCard(ctx, keys.Ticketed(lane)), p.ZRange(ctx, keys.Ticketed(lane), 0, maxAged-1)
				then(func() {
					g.startable, c.aged = g.startable+tickets.Val(), append(c.aged, parseRefs(ticketed.Val())...)
					for _, tenant := range turns.Val() {
						parts[part{name, lane, tenant}] = true
					}
					for tenant, t := range c.tenants {
						if t.MaxRunning > 0 {
							parts[part{name, lane, tenant}] = true
						}
					}
				})
			}
		}
	})
}
