//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

const (
	wakeBytes     = 10_000_000
	wakesPerRound = 3
	// refillPause lets the warm pool replace the sandbox that a wake has taken.
	refillPause = 500 * time.Millisecond
)

// benchWake measures a job whose session is hibernated, and has files that do not compress.
func benchWake(ctx context.Context, b *bench) error {
	archive, err := b.archive(ctx, template.Default())
	if err != nil {
		return err
	}
	// Without a blob cache, the worker is as cold as one that has never seen the session.
	s, err := b.startStack(ctx, "--blob-cache-mb", "0")
	if err != nil {
		return err
	}
	c, err := b.openContainers(ctx, s.socket, archive)
	if err != nil {
		return err
	}
	b.onEnd(func() error { return s.endAwakeSessions(ctx) })
	session, err := s.AcquireSession(ctx, api.SessionRequest{})
	if err != nil {
		return err
	}
	var untilExit sample
	ours, baseline, err := b.alternate(func() (float64, error) {
		var times sample
		for range wakesPerRound {
			took, err := s.timeWake(ctx, session.ID)
			if err != nil {
				return 0, err
			}
			times = append(times, milliseconds(took))
		}
		retry.Sleep(ctx, refillPause)
		return times.median(), nil
	}, func() (float64, error) {
		return c.medianRun(ctx, &untilExit)
	})
	if err != nil {
		return err
	}
	const what = "true in a hibernated session with 10 MB, p50"
	b.add(
		row{what: what, unit: " ms", ours: ours, against: newContainer, baseline: baseline, target: atMost(3)},
		row{what: what, unit: " ms", ours: ours, against: "the same, less its removal", baseline: untilExit},
	)
	b.note("Each wake fetches new random bytes from JetStream on this machine, and the worker has no blob cache. It has the image, and takes a sandbox from its warm pool.")
	return nil
}

// timeWake gives a session new content, hibernates it, and times its next job. It then checks the content.
func (s *stack) timeWake(ctx context.Context, id string) (time.Duration, error) {
	if err := s.shell(ctx, id, fmt.Sprintf("head -c %d /dev/urandom >data && md5sum data >sums", wakeBytes)); err != nil {
		return 0, err
	}
	if _, err := s.HibernateSession(ctx, id); err != nil {
		return 0, err
	}
	retry.Sleep(ctx, refillPause)
	began := time.Now()
	if err := s.succeed(ctx, api.JobRequest{Session: id, Argv: []string{"true"}}); err != nil {
		return 0, err
	}
	took := time.Since(began)
	return took, s.shell(ctx, id, "md5sum -c sums")
}

// shell runs a command that must succeed in a session.
func (s *stack) shell(ctx context.Context, session, command string) error {
	return s.succeed(ctx, api.JobRequest{Session: session, Shell: &command})
}
