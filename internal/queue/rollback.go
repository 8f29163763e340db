package queue

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// History names the line of writes that Redis is on. It changes with a restart
// or a failover, either of which can drop writes if Redis is unsafe.
func (l *Ledger) History(ctx context.Context) (string, error) {
	info, err := l.client.InfoMap(ctx, "replication").Result()
	return info["Replication"]["master_replid"], classify(err)
}

// Disown ends the holds of an incarnation whose tokens it no longer has, and
// returns how many jobs that lost. There are some only if Redis has refused or forgotten their ends.
func (l *Ledger) Disown(ctx context.Context, incarnation string, has func(token string) bool) (lost int, _ error) {
	refs, err := l.client.SMembers(ctx, keys.Held(incarnation)).Result()
	if err != nil || len(refs) == 0 {
		return 0, classify(err)
	}
	replies, err := l.client.Pipelined(ctx, func(p redis.Pipeliner) error {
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
		hold, record := Hold{Ref: ParseRef(refs[i]), Token: job.Token}, new(Record)
		if job.Status == api.StatusRunning {
			cause := api.NewError(api.CodeWorkerLost, "Redis refused the job's result, or forgot it when it failed over or restarted")
			record, err = l.Finish(ctx, hold, api.StatusLost, Result{Error: cause})
		} else {
			_, err = l.Release(ctx, hold)
		}
		if err != nil {
			return lost, err
		}
		if record.Status() == api.StatusLost {
			lost++
		}
	}
	return lost, nil
}
