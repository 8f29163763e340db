//go:build linux

package queue_test

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
)

// auditBlobs checks that each blob has the pins that inPlace counts, and that a sweep will find any that has none.
func (r *rig) auditBlobs(got, inPlace dump) {
	r.t.Helper()
	for key := range inPlace {
		if strings.HasPrefix(key, "sandq:blob:") {
			r.same(key+" is pinned, and so exists", got[key]["object"] != "", true)
		}
	}
	for key, fields := range got {
		name, is := strings.CutPrefix(key, "sandq:blob:")
		if !is {
			continue
		}
		r.same("the pins of "+key, fields["pins"], cmp.Or(inPlace[key]["pins"], "0"))
		if fields["pins"] == "0" {
			r.same(key+" has a retention", got["sandq:blobs"][name], 1)
		}
		if fields["pins"] == "0" && fields["kind"] == "temporary" {
			r.same(key+" goes soon", got["sandq:temporary-blobs"][name], 1)
		}
	}
}

// auditStorage checks that each tenant is charged for exactly its objects and records, and that no object is adrift.
func (r *rig) auditStorage(got dump) {
	r.t.Helper()
	want, owned := dump{}, map[string]bool{}
	for _, charge := range got["sandq:object-charges"] {
		tenant, text, _ := strings.Cut(charge, ":")
		size, _ := strconv.Atoi(text)
		want.add("sandq:stored", tenant, size)
		want.add("sandq:store", "used", size)
	}
	for key, fields := range got {
		parts := strings.Split(key, ":")
		if strings.HasPrefix(key, "sandq:job:") {
			job := r.decode(fields["meta"])
			want.add("sandq:record-bytes", parts[2], job.Cost)
			owned[job.Object] = true
			if job.AwaitsRoom {
				want.add("sandq:store", "waiting:"+parts[2], 1)
			}
		} else if cost, err := strconv.Atoi(fields["cost"]); err == nil {
			want.add("sandq:record-bytes", parts[2], cost)
		}
		owned[fields["object"]] = true
	}
	for _, key := range []string{"sandq:stored", "sandq:store", "sandq:record-bytes"} {
		counts := maps.Clone(got[key])
		maps.DeleteFunc(counts, func(field, count string) bool { return field == "limit" || field == "used" && count == "0" })
		r.same(key, counts, want[key])
	}
	for object := range got["sandq:objects"] {
		r.same("whether an object that has no owner is trash", got["sandq:trash"][object] != "", !owned[object])
	}
}

// auditTime checks that the time accounts count exactly the jobs that have a ticket or slots.
func (r *rig) auditTime(got dump) {
	r.t.Helper()
	type account struct {
		Running  int `json:"running"`
		Ticketed int `json:"ticketed"`
		Held     int `json:"held"`
		Busy     int `json:"busy"`
	}
	counted, want := map[string]account{}, map[string]account{}
	for key, fields := range got {
		if group, is := strings.CutPrefix(key, "sandq:time:"); is {
			for tenant, packed := range fields {
				var a account
				if r.must(codec.Unmarshal([]byte(packed), &a)); a != (account{}) {
					counted[group+":"+tenant] = a
				}
			}
		}
		name, isJob := strings.CutPrefix(key, "sandq:job:")
		if !isJob {
			continue
		}
		job := r.decode(fields["meta"])
		if job.Counted == "" {
			continue
		}
		r.same(name+" is counted, and so has a ticket or a worker", job.Place == "ticketed" || job.Place == "held", true)
		group := cmp.Or(job.Group, strings.Split(job.Lane, ".")[0])
		ofTenant := group + ":" + queue.ParseRef(name).Tenant
		a := want[ofTenant]
		whole := want[group+":*"]
		switch job.Counted {
		case "ticketed":
			a.Ticketed++
			whole.Busy++
		case "held":
			a.Held++
		default:
			a.Running += job.Slots
			whole.Busy += job.Slots
		}
		want[ofTenant], want[group+":*"] = a, whole
	}
	maps.DeleteFunc(want, func(_ string, a account) bool { return a == account{} })
	r.same("the time accounts", counted, want)
}
