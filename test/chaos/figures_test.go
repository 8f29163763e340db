//go:build linux

package chaos_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
)

// figures says what happened, so that a run in which faults hit nothing shows as one.
func (r *run) figures() string {
	faults, statuses, others := map[string]int{}, map[string]int{}, map[string]int{}
	for _, e := range r.events {
		faults[e.kind]++
	}
	for _, j := range r.jobs {
		starts := r.fleet.Starts(j.request.ID)
		others["starts"] += starts
		if starts > 1 {
			others["jobs that started again"]++
		}
		if len(r.listener.heard(j.request.ID)) > 1 {
			others["results heard more than once"]++
		}
		if len(j.seen) == 0 {
			continue
		}
		result := j.seen[0]
		statuses[string(result.Status)]++
		if result.Status == api.StatusLost && starts == 0 {
			others["lost without a start"]++
		}
		if result.Status.Verdict() && result.OutputLost {
			others["verdicts with output_lost"]++
		}
	}
	for _, w := range r.fleet.Workers {
		others["times that a worker learnt of its death"] += strings.Count(w.Log(), "has declared this worker dead: killing")
		others["drains that a worker heard of"] += strings.Count(w.Log(), "takes_jobs=false")
	}
	sessions := map[string]int{}
	for _, o := range r.owners {
		for what, count := range o.counts {
			sessions[what] += count
		}
	}
	alone, overlapped := r.delays()
	return fmt.Sprintf("%d jobs in %v: %s\n%d faults: %s\n%s\n%d owners of sessions: %s\nfrom SIGKILL until the caller has lost: %s\nthe same during faults of a server or dispatcher: %s",
		len(r.jobs), r.took.Round(time.Second), list(statuses), len(r.events), list(faults), list(others), len(r.owners), list(sessions), spread(alone), spread(overlapped))
}

// delays returns the times from the kill of a worker that stayed down until the callers of its jobs knew.
func (r *run) delays() (alone, overlapped []time.Duration) {
	for _, e := range r.events {
		if e.worker == nil || e.lasts < pastExpiry() {
			continue
		}
		for _, j := range r.jobs {
			if len(j.seen) == 0 || j.request.Idempotent {
				continue
			}
			result := j.seen[0]
			claimed := result.CreatedAt.Add(api.Seconds(result.QueueMS / 1000))
			if result.Status != api.StatusLost || result.Worker != e.worker.ID || claimed.After(e.ended) || result.FinishedAt.Before(e.began) {
				continue
			}
			if slices.ContainsFunc(r.events, func(other *event) bool {
				return other.blinding && other.began.Before(j.heard) && other.ended.After(e.began)
			}) {
				overlapped = append(overlapped, j.heard.Sub(e.began))
			} else {
				alone = append(alone, j.heard.Sub(e.began))
			}
		}
	}
	return alone, overlapped
}

func spread(times []time.Duration) string {
	if len(times) == 0 {
		return "no jobs"
	}
	slices.Sort(times)
	return fmt.Sprintf("%d jobs, median %.1f s, longest %.1f s", len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
}

func list(counts map[string]int) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprint(counts[name], " ", name))
	}
	return strings.Join(items, ", ")
}

func (r *run) history() string {
	var text strings.Builder
	for _, e := range r.events {
		fmt.Fprintf(&text, "%s for %4.1f s: %s, %s\n", clock(e.began), e.ended.Sub(e.began).Seconds(), e.target, e.kind)
	}
	return text.String()
}
