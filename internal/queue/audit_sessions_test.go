//go:build linux

package queue_test

import (
	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
)

func deriveSessionJob(want dump, id string, job storedJob) {
	key := "sandq:session:" + job.Session
	want.add(key+":jobs", id, 1)
	if !job.Status.Final() {
		want.add(key+":open", id, 1)
		if !job.Background || job.Status == api.StatusQueued && (job.Place != "delayed" || job.Attempts == 0) {
			want.add(key+":line", id, 1)
		}
	}
}

func (r *rig) deriveSession(want, inPlace dump, name string, fields map[string]string) {
	var s struct {
		Worker   string `json:"worker"`
		Group    string `json:"group"`
		Ended    string `json:"ended"`
		Blob     string `json:"blob"`
		Starting bool   `json:"starting"`
		Parked   bool   `json:"parked"`
		Paused   bool   `json:"paused"`
		Expires  int64  `json:"expires"`
		Idle     int64  `json:"idle"`
		Idles    int64  `json:"idles"`
	}
	r.must(codec.Unmarshal([]byte(fields["meta"]), &s))
	ref, busy := queue.ParseRef(name), want["sandq:session:"+name+":open"] != nil
	want.add("sandq:sessions:"+ref.Tenant, ref.ID, 1)
	if s.Ended != "" {
		want.add("sandq:sessions-ended", name, 1)
		return
	}
	want.add("sandq:hosted:"+s.Worker, name, 1)
	if s.Blob != "" {
		inPlace.add("sandq:blob:"+ref.Tenant+":"+s.Blob, "pins", 1)
	}
	if s.Parked {
		want.add("sandq:parked:"+s.Group, name, 1)
	}
	if s.Expires != 0 || s.Idles != 0 {
		want.add("sandq:session-timers", name, 1)
	}
	r.same("the idle clock of "+name+" runs", s.Idles != 0, s.Idle != 0 && !s.Starting && !s.Paused && !busy)
	r.same(name+" is paused with a job", s.Paused && busy, false)
}
