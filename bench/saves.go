//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

const (
	// smallerBy is how much smaller the session is whose memory is the baseline.
	smallerBy = 4
	// maxResaves bounds the rounds, because a change in the large file has all of that read again.
	maxResaves = 3
)

// saves is what the snapshots of one session took.
type saves struct {
	first, afterNewFile, afterEdit saveCosts
	// workerMB and guestMB are the most memory that those have had.
	workerMB, guestMB float64
}

type saveCosts struct{ storedMB, seconds sample }

// benchSaves measures the snapshots of a session that has one large file, each after a small change.
func benchSaves(ctx context.Context, b *bench) error {
	// A checkpoint would do a part of the work before the clock starts.
	s, err := b.startStack(ctx, "--checkpoint-interval", "1h")
	if err != nil {
		return err
	}
	b.onEnd(func() error { return s.endAwakeSessions(ctx) })
	small, err := s.measureSaves(ctx, b.sessionMiB/smallerBy, 1)
	if err != nil {
		return err
	}
	large, err := s.measureSaves(ctx, b.sessionMiB, min(b.rounds, maxResaves))
	if err != nil {
		return err
	}
	what := fmt.Sprintf("saving %d MiB", b.sessionMiB)
	again := func(change string, costs saveCosts) {
		b.add(
			row{what: what + " again after " + change + ", stored", unit: " MB", ours: costs.storedMB, target: under(10)},
			row{what: what + " again after " + change + ", time", unit: " s", ours: costs.seconds, against: "the first save", baseline: large.first.seconds},
		)
	}
	b.add(row{what: what + " at first, stored", unit: " MB", ours: large.first.storedMB})
	again("1 MB in a new file", large.afterNewFile)
	again("1 MB amid the large file", large.afterEdit)
	smaller := fmt.Sprintf("%d MiB", b.sessionMiB/smallerBy)
	b.add(
		row{what: what + ", the worker's peak", unit: " MB", ours: sample{large.workerMB}, against: smaller, baseline: sample{small.workerMB}, target: atMost(1.5)},
		row{what: what + ", the guest's peak", unit: " MB", ours: sample{large.guestMB}, against: smaller, baseline: sample{small.guestMB}, target: atMost(1.5)},
	)
	return nil
}

// measureSaves makes a session of random bytes, and deletes it at the end.
func (s *stack) measureSaves(ctx context.Context, mib, rounds int) (result saves, _ error) {
	session, err := s.AcquireSession(ctx, api.SessionRequest{Limits: api.Limits{DiskMB: int64(mib) + 1024}})
	if err != nil {
		return result, err
	}
	if err := s.saveAfter(ctx, session.ID, fmt.Sprintf("head -c %dM /dev/urandom >large", mib), &result.first); err != nil {
		return result, err
	}
	for i := range rounds {
		if err := s.saveAfter(ctx, session.ID, fmt.Sprint("head -c 1MB /dev/urandom >new", i), &result.afterNewFile); err != nil {
			return result, err
		}
		edit := fmt.Sprintf("dd if=/dev/urandom of=large bs=1MB count=1 seek=%d iflag=fullblock conv=notrunc", mib*(i+1)/(rounds+1))
		if err := s.saveAfter(ctx, session.ID, edit, &result.afterEdit); err != nil {
			return result, err
		}
	}
	if result.workerMB, err = peakMB(s.worker.PID()); err != nil {
		return result, err
	}
	for _, pid := range s.processes().cells {
		peak, _ := peakMB(pid) // one that has just ended is not the session's guest
		result.guestMB = max(result.guestMB, peak)
	}
	return result, s.endSessions(ctx, session.ID)
}

// saveAfter runs a command, and adds the costs of the snapshot that follows it. Earlier snapshots stay, so nothing is freed meanwhile.
func (s *stack) saveAfter(ctx context.Context, id, command string, costs *saveCosts) error {
	before, err := s.storedMB(ctx)
	if err := errors.Join(err, s.shell(ctx, id, command)); err != nil {
		return err
	}
	began := time.Now()
	if _, err := s.SnapshotSession(ctx, id); err != nil {
		return err
	}
	costs.seconds = append(costs.seconds, time.Since(began).Seconds())
	after, err := s.storedMB(ctx)
	costs.storedMB = append(costs.storedMB, after-before)
	return err
}

func (s *stack) storedMB(ctx context.Context) (mb float64, _ error) {
	usage, err := s.Usage(ctx, client.UsageOptions{})
	if err != nil {
		return 0, err
	}
	for _, tenant := range usage.Storage {
		mb += float64(tenant.StoredBytes) / 1e6
	}
	return mb, nil
}
