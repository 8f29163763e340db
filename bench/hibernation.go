//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

const (
	sessionPlaces = 50
	// firstSessions is about what one tenant gets of those places.
	firstSessions = 40
	// checkedSessions is how many are woken to have their files checked.
	checkedSessions = 200
)

// benchHibernation keeps far more sessions than their one worker has places for, and measures what they cost it.
func benchHibernation(ctx context.Context, b *bench) error {
	// The short timeout has the warm pool back at its least size whenever the worker is measured.
	s, err := b.startStack(ctx, "--max-sessions", strconv.Itoa(sessionPlaces), "--pool-idle-timeout", "2s")
	if err != nil {
		return err
	}
	b.onEnd(func() error { return s.endAwakeSessions(ctx) })
	ids := make([]string, b.sessions)
	create := func(from, to int) (perSecond float64, err error) {
		return each(ctx, 2*cores, to-from, func(ctx context.Context, i int) (err error) {
			ids[from+i], err = s.createParked(ctx, strconv.Itoa(from+i))
			return err
		})
	}
	hibernated := func() (holdings, error) {
		if err := s.hibernateAll(ctx); err != nil {
			return holdings{}, err
		}
		return s.settledHoldings(ctx)
	}

	if _, err := create(0, firstSessions); err != nil {
		return err
	}
	live, err := s.settledHoldings(ctx)
	if err != nil {
		return err
	}
	few, err := hibernated()
	if err != nil {
		return err
	}
	rate, err := create(firstSessions, len(ids))
	if err != nil {
		return err
	}
	many, err := hibernated()
	if err != nil {
		return err
	}
	kept, err := s.sessionsIn(ctx, api.SessionHibernated)
	if err != nil {
		return err
	}
	b.all(fmt.Sprintf("sessions kept by one worker with %d places", sessionPlaces), len(kept), len(ids))
	b.add(row{what: "new sessions that each evict another, with a first job", unit: "/s", ours: sample{rate}})
	b.reportHoldings(live, few, many, len(ids)-firstSessions)
	return b.checkWakes(ctx, s, ids)
}

// reportHoldings compares the growth from few to many hibernated sessions with what the first ones held while they were live.
func (b *bench) reportHoldings(live, few, many holdings, added int) {
	compare := func(what, unit string, of func(holdings) float64) {
		b.add(row{
			what: "a hibernated session, its worker's " + what, unit: unit, ours: sample{(of(many) - of(few)) / float64(added)},
			against: "a live session", baseline: sample{(of(live) - of(few)) / firstSessions}, target: atMost(1. / 100),
		})
	}
	compare("memory", " kB", func(h holdings) float64 { return h.memoryKB })
	compare("descriptors", "", func(h holdings) float64 { return h.descriptors })
	compare("mounts", "", func(h holdings) float64 { return h.mounts })
	compare("loop devices", "", func(h holdings) float64 { return h.loopDevices })
	compare("cgroups", "", func(h holdings) float64 { return h.cgroups })
	// A live session's scratch disk is a file without a name, so it gives no baseline. Any file that stayed would take 4 kB.
	b.add(
		row{what: "a hibernated session, its worker's disk", unit: " kB", ours: sample{(many.diskKB - few.diskKB) / float64(added)}, target: under(1)},
		row{what: "a hibernated session, Redis's memory with its job's record", unit: " kB", ours: sample{(many.redisKB - few.redisKB) / float64(added)}},
	)
	b.note("A hibernated session is the growth, per session, from %d to %d of them. Memory is the PSS of the worker, containerd, its shims and all under them.",
		firstSessions, firstSessions+added)
}

// checkWakes wakes sessions of all ages, each with a job that reads its file.
func (b *bench) checkWakes(ctx context.Context, s *stack, ids []string) error {
	var intact atomic.Int64
	count := min(checkedSessions, len(ids))
	rate, err := each(ctx, 2*cores, count, func(ctx context.Context, n int) error {
		i := n * len(ids) / count
		job, err := s.Run(ctx, api.JobRequest{Session: ids[i], Argv: []string{"cat", "mark"}})
		if err != nil {
			return err
		}
		if job.Stdout == strconv.Itoa(i)+"\n" {
			intact.Add(1)
		} else {
			b.log.Warn("a job did not print its file", "status", job.Status, "error", fmt.Sprint(job.Error), "stdout", job.Stdout, "stderr", job.Stderr)
		}
		_, err = s.ReleaseSession(ctx, ids[i]) // the job has unparked it, and only a parked session makes way
		return err
	})
	if err == nil {
		b.all("of those, woken by a job that finds its file", int(intact.Load()), count)
		b.add(row{what: "such wakes", unit: "/s", ours: sample{rate}})
	}
	return err
}

// createParked returns the id of a released session whose file "mark" has its key.
func (s *stack) createParked(ctx context.Context, key string) (string, error) {
	session, err := s.AcquireSession(ctx, api.SessionRequest{Key: key})
	if err == nil {
		err = s.succeed(ctx, api.JobRequest{Session: session.ID, Shell: new("echo " + key + " >mark")})
	}
	if err == nil {
		_, err = s.ReleaseSession(ctx, session.ID)
	}
	if err != nil {
		return "", fmt.Errorf("session %s: %w", key, err)
	}
	return session.ID, nil
}

func (s *stack) sessionsIn(ctx context.Context, states ...api.SessionState) (ids []string, _ error) {
	for _, state := range states {
		for options := (client.SessionListOptions{State: state}); ; {
			page, err := s.ListSessions(ctx, options)
			if err != nil {
				return nil, err
			}
			for _, session := range page.Sessions {
				ids = append(ids, session.ID)
			}
			if options.Cursor = page.Next; page.Next == "" {
				break
			}
		}
	}
	return ids, nil
}

func (s *stack) hibernateAll(ctx context.Context) error {
	ids, err := s.sessionsIn(ctx, api.SessionActive, api.SessionParked)
	if err != nil {
		return err
	}
	_, err = each(ctx, cores, len(ids), func(ctx context.Context, i int) error {
		_, err := s.HibernateSession(ctx, ids[i])
		return err
	})
	return err
}

// endAwakeSessions is endSessions for all that have a sandbox.
func (s *stack) endAwakeSessions(ctx context.Context) error {
	ids, err := s.sessionsIn(context.WithoutCancel(ctx), api.SessionActive, api.SessionParked)
	if err != nil {
		return err
	}
	return s.endSessions(ctx, ids...)
}
