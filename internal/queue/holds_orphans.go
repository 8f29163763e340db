package queue

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// EndOrphans ends the holds of an incarnation whose tokens it no longer has, and
// returns how many jobs that lost. There are some if Redis has refused or forgotten their ends, or if
// background jobs did not outlive a restart.
func (h *Holds) EndOrphans(ctx context.Context, incarnation string, has func(token string) bool) (lost int, _ error) {
	refs, err := redisOf(h.client).SMembers(ctx, keys.Held(incarnation)).Result()
	if err != nil || len(refs) == 0 {
		return 0, classify(err)
	}
	replies, err := redisOf(h.client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, ref := range refs {
			p.HGet(ctx, ParseRef(ref).key(), "meta")
		}
		return nil
	})
	if err != nil {
		return 0, classify(err)
	}
	for i, reply := range replies {
		var job struct {
			Status api.Status `json:"status"`
			Holder string     `json:"holder"`
			Token  string     `json:"token"`
		}
		// The job may have gone to another worker since the first read.
		if codec.Unmarshal([]byte(reply.(*redis.StringCmd).Val()), &job) != nil || job.Holder != incarnation || has(job.Token) {
			continue
		}
		// If it has ended since the second, the ledger changes nothing.
		hold := Hold{Ref: ParseRef(refs[i]), Token: job.Token}
		if job.Status != api.StatusRunning {
			if _, err := h.Release(ctx, hold); err != nil {
				return lost, err
			}
			continue
		}
		cause := api.NewError(api.CodeWorkerLost, "the job did not outlive its worker's restart, or Redis refused or forgot its result")
		record, err := h.Finish(ctx, hold, api.StatusLost, Result{Error: cause})
		if err != nil {
			return lost, err
		}
		if record.Status() == api.StatusLost {
			lost++
		}
	}
	return lost, nil
}
