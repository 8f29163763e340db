//go:build linux

package queue_test

import (
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
)

// storedSession is what the scripts keep of a session.
type storedSession struct {
	Worker     string     `json:"worker"`
	Group      string     `json:"group"`
	Ended      string     `json:"ended"`
	Blob       string     `json:"blob"`
	Leaving    string     `json:"leaving"`
	Starting   bool       `json:"starting"`
	Parked     bool       `json:"parked"`
	Paused     bool       `json:"paused"`
	Clean      bool       `json:"clean"`
	Checkpoint string     `json:"checkpoint"`
	Counted    bool       `json:"counted"`
	Hibernated int64      `json:"hibernated"`
	Hibernates int64      `json:"hibernates"`
	Expires    int64      `json:"expires"`
	Idle       int64      `json:"idle"`
	Idles      int64      `json:"idles"`
	OnIdle     api.OnIdle `json:"on_idle"`
}

func (r *rig) decodeSession(got dump, name string) (s storedSession) {
	r.must(codec.Unmarshal([]byte(got["sandq:session:"+name]["meta"]), &s))
	return s
}

func deriveSessionJob(want dump, id string, job storedJob) {
	key := "sandq:session:" + job.Session
	want.add(key+":jobs", id, 1)
	if job.Status.Final() {
		want.add(key+":results", id, 1)
		return
	}
	want.add(key+":open", id, 1)
	line := key + ":line"
	if job.Parallel {
		line = key + ":parallel"
	}
	if !job.Background || job.Status == api.StatusQueued && (job.Place != "delayed" || job.Attempts == 0) {
		want.add(line, id, 1)
	}
}

// auditSessionJob checks that a job which is not final is where its session can reach it.
func (r *rig) auditSessionJob(got dump, name string, job storedJob) {
	if worker, detached := strings.CutPrefix(job.Holder, "@"); detached {
		r.same(name+" is detached, and so runs in the background", []any{job.Status, job.Background, job.Worker}, []any{api.StatusRunning, true, worker})
		r.same(name+" is detached, and so its session is on that worker", got["sandq:hosted:"+worker][job.Session], 1)
	}
	if job.Status != api.StatusQueued {
		return
	}
	s := r.decodeSession(got, job.Session)
	r.same(name+" waits in a session that has ended", s.Ended, "")
	r.same(name+" waits in a session that is paused", s.Paused && !job.Background, false)
	if job.Place == "ticketed" || job.Place == "held" {
		r.same("the lane of "+name+", and whether its session is starting", []any{job.Lane, s.Starting}, []any{"@" + s.Worker, false})
	}
	if job.Place == "line" && job.Parallel {
		r.same(name+" has a reason to wait", s.Starting || s.Leaving != "" || s.Hibernated != 0, true)
	}
}

// deriveSession must follow deriveSessionJob for all the session's jobs.
func (r *rig) deriveSession(got, want, inPlace dump, name string) {
	s, ref, key := r.decodeSession(got, name), queue.ParseRef(name), "sandq:session:"+name
	want.add("sandq:sessions:"+ref.Tenant, ref.ID, 1)
	r.same(name+" shows a checkpoint", s.Checkpoint != "", got["sandq:snapshot:"+queue.ParseRef(name).Tenant+":"+s.Checkpoint]["session"] == name)
	if s.Ended != "" {
		want.add("sandq:sessions-ended", name, 1)
		return
	}
	if s.Blob != "" {
		inPlace.add("sandq:blob:"+ref.Tenant+":"+s.Blob, "pins", 1)
	}
	if s.Expires != 0 || s.Idles != 0 || s.Hibernates != 0 {
		want.add("sandq:session-timers", name, 1)
	}
	r.auditIdleClock(name, s, want[key+":open"] != nil)
	r.same(name+" has a worker", s.Worker != "", s.Hibernated == 0)
	r.same(name+" has no saved files, but relies on them", s.Blob == "" && (s.Clean || s.Hibernated != 0), false)

	if s.Hibernated != 0 {
		r.same(name+" is hibernated, with the state of a sandbox", s.Starting || s.Paused || s.Clean || s.Leaving != "", false)
		if want[key+":line"] != nil || want[key+":parallel"] != nil {
			want.add("sandq:waking", name, 1)
		}
		return
	}
	want.add("sandq:hosted:"+s.Worker, name, 1)
	want.add("sandq:live-sessions:"+ref.Tenant, name, 1)
	if s.Counted {
		want.add("sandq:session-counts:"+s.Group, ref.Tenant, 1)
	}
	if s.Parked {
		want.add("sandq:parked:"+s.Group, name, 1)
	}
	r.same("upkeep knows the lane of "+name, got["sandq:lanes"]["@"+s.Worker], 1)
	r.same("the worker of "+name+" is absent", got["sandq:absent"][s.Worker] != "", got["sandq:incarnations"][s.Worker] == "")
}

func (r *rig) auditIdleClock(name string, s storedSession, busy bool) {
	asleep := s.Paused || s.Hibernated != 0
	switch {
	case s.Idle == 0 || s.Starting || busy || s.Paused && s.OnIdle == api.OnIdlePause || s.Hibernated != 0 && s.OnIdle != api.OnIdleKill:
		r.same("the idle clock of "+name+" runs", s.Idles != 0, false)
	case s.Leaving != "" || asleep && s.OnIdle == api.OnIdleKill: // that depends on how it came to this
	default:
		r.same("the idle clock of "+name+" runs", s.Idles != 0, true)
	}
}

func deriveSnapshot(want, inPlace dump, ref queue.Ref, fields map[string]string) {
	inPlace.add("sandq:blob:"+ref.Tenant+":"+fields["blob"], "pins", 1)
	want.add("sandq:snapshots:"+ref.Tenant, ref.ID, 1)
	if fields["expires"] == "" {
		want.add("sandq:snapshots", ref.String(), 1)
	} else {
		want.add("sandq:snapshot-expiries", ref.String(), 1)
	}
	if name := fields["name"]; name != "" {
		names := "sandq:snapshot-names:" + ref.Tenant
		if want[names] == nil {
			want[names] = map[string]string{}
		}
		want[names][name] += ref.ID // two snapshots with one name match no index
	}
}
