//go:build linux

package chaos_test

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

const (
	diedWithoutCause = "though no machine was lost under it"
	// lastTries allows for what a fleet learns of its sessions only after it has healed.
	lastTries = 5
)

// checkSessions reads every owner's files once more, and returns all that the owners have found. It deletes all sessions and snapshots.
func (r *run) checkSessions() (violations []string) {
	var checks sync.WaitGroup
	for _, o := range r.owners {
		checks.Go(func() { o.checkAtEnd(r.t.Context()) })
	}
	checks.Wait()
	for _, o := range r.owners {
		violations = append(violations, o.violations...)
		for _, l := range o.losses {
			if !slices.ContainsFunc(r.events, l.isCausedBy) {
				s := l.session
				violations = append(violations, fmt.Sprintf("%s found session %s %s (%s) on %s since %v, %s", o.key, s.ID, s.State, s.Reason, s.Worker, s.EndedAt, diedWithoutCause))
			}
		}
	}
	r.deleteSessions()
	return violations
}

// isCausedBy reports whether an event took the session's machine, between its last answer and its end.
func (l loss) isCausedBy(e *event) bool {
	s := l.session
	return e.loses != nil && e.loses.ID == s.Worker && s.State == api.SessionLost && e.ended.After(l.aliveAt) && e.began.Before(*s.EndedAt)
}

func (o *owner) checkAtEnd(ctx context.Context) {
	o.insist(ctx, "last checks", o.checkFiles)
	o.insist(ctx, "releases", o.release)
	if o.snapshot != "" {
		o.insist(ctx, "starts from a snapshot", o.checkSnapshot)
	}
}

// insist is try for a step that must succeed, since there is no fault.
func (o *owner) insist(ctx context.Context, steps string, step func(context.Context) error) {
	for range lastTries {
		if o.try(ctx, steps, step) || len(o.violations) > 0 {
			return
		}
	}
	o.complain("failed in %d %s on a healthy fleet", lastTries, steps)
}

// deleteSessions also finds those that a call made whose reply was lost.
func (r *run) deleteSessions() {
	ctx, c := r.fleet.Context(), r.fleet.Client
	for options := (client.SessionListOptions{}); ; {
		page, err := c.ListSessions(ctx, options)
		testenv.Must(r.t, err)
		for _, s := range page.Sessions {
			if !s.State.Final() {
				_, err := c.DeleteSession(ctx, s.ID)
				testenv.Must(r.t, err)
			}
		}
		if options.Cursor = page.Next; page.Next == "" {
			break
		}
	}
	for options := (client.SnapshotListOptions{}); ; {
		page, err := c.ListSnapshots(ctx, options)
		testenv.Must(r.t, err)
		for _, s := range page.Snapshots {
			testenv.Must(r.t, c.DeleteSnapshot(ctx, s.ID))
		}
		if options.Cursor = page.Next; page.Next == "" {
			break
		}
	}
}
