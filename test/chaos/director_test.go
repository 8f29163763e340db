//go:build linux

package chaos_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/test/fleet"
)

const (
	callers = 24
	// ripePatience is how long a fault waits for its moment.
	ripePatience = 10 * time.Second
)

// director hands out jobs and causes faults in step, and restarts processes as a supervisor would.
type director struct {
	*run
	// orders has the jobs that callers may take, of which there have been handed.
	orders chan *job
	handed int
	taken  atomic.Int64
	// due is when the next event could first have begun.
	next    int
	due     time.Time
	current map[fmt.Stringer]*event
}

func (r *run) direct() {
	d := &director{run: r, orders: make(chan *job, len(r.jobs)), current: map[fmt.Stringer]*event{}}
	ctx, stop := context.WithCancel(r.t.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer stop()
	var finished atomic.Int64
	for range callers {
		all.Go(func() {
			for j := range d.orders {
				d.taken.Add(1)
				j.err = j.call(ctx, r.fleet.Client)
				if j.err != nil {
					stop() // the rest would each wait as long
				}
				finished.Add(1)
			}
		})
	}
	defer close(d.orders)
	for d.next < len(r.events) || len(d.current) > 0 || finished.Load() < int64(len(r.jobs)) {
		d.handOut()
		d.endFaults()
		d.supervise()
		d.beginFault()
		time.Sleep(10 * time.Millisecond)
	}
}

// handOut stays one fault ahead, so that every fault finds work under way.
func (d *director) handOut() {
	upTo := len(d.jobs)
	if d.next < len(d.events) {
		upTo = min(upTo, d.events[d.next].afterJobs+len(d.jobs)/(len(d.events)+1))
	}
	for ; d.handed < upTo; d.handed++ {
		d.orders <- d.jobs[d.handed]
	}
}

func (d *director) beginFault() {
	if d.next == len(d.events) {
		return
	}
	e := d.events[d.next]
	if d.taken.Load() < int64(e.afterJobs) || d.current[e.target] != nil || e.beginsAlone && len(d.current) > 0 {
		return
	}
	if e.loses != nil && d.current[d.fleet.Containerd] != nil { // the removal of its sandboxes needs containerd
		return
	}
	if d.due.IsZero() {
		d.due = time.Now()
	}
	if e.ripe != nil && !e.ripe() && time.Since(d.due) < ripePatience {
		if d.handed < len(d.jobs) && len(d.orders) == 0 { // an idle fleet never ripens
			d.orders <- d.jobs[d.handed]
			d.handed++
		}
		return
	}
	e.began = time.Now()
	e.begin()
	d.current[e.target], d.next, d.due = e, d.next+1, time.Time{}
}

func (d *director) endFaults() {
	for target, e := range d.current {
		if time.Since(e.began) < e.lasts {
			continue
		}
		if e.end != nil {
			e.end()
		} else if p := target.(*fleet.Process); !p.Running() {
			p.Launch()
		} else if time.Since(e.began) < callerPatience {
			continue // it is draining
		} else {
			d.t.Fatalf("%s does not stop", p)
		}
		e.ended = time.Now()
		delete(d.current, target)
	}
}

// supervise restarts what ended by itself. Only a worker that starts without containerd may do that.
func (d *director) supervise() {
	for _, p := range d.fleet.Processes() {
		if p.Running() || d.current[p] != nil || d.current[d.fleet.Containerd] != nil {
			continue
		}
		ending := p.Ending()
		excused := slices.ContainsFunc(d.events, func(e *event) bool {
			return e.target == d.fleet.Containerd && time.Since(e.ended) < 30*time.Second
		})
		if !excused || !strings.HasPrefix(ending, "worker ended (exit status 1)") {
			d.t.Errorf("%s ended by itself: %s", p, ending)
		}
		p.Launch()
	}
}
