//go:build linux

package queue_test

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
)

// dump has every key: a hash as it is, and of any other how often it has each member.
type dump map[string]map[string]string

var dumpScript = redis.NewScript(`
local all = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local kind, fields = redis.call('TYPE', key).ok, {}
  if kind == 'hash' then
    local flat = redis.call('HGETALL', key)
    for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  elseif kind == 'string' then
    fields.value = redis.call('GET', key)
  else
    for _, member in ipairs(redis.call('SORT', key, 'BY', 'nosort')) do fields[member] = tostring((fields[member] or 0) + 1) end
  end
  all[key] = fields
end
return cmsgpack.pack(all)`)

func (r *rig) dump() (d dump) {
	packed, err := dumpScript.Run(ctx, r.redis, nil).Text()
	r.must(err)
	r.must(codec.Unmarshal([]byte(packed), &d))
	return d
}

func (d dump) add(key, member string, n int) {
	if d[key] == nil {
		d[key] = map[string]string{}
	}
	before, _ := strconv.Atoi(d[key][member])
	d[key][member] = strconv.Itoa(before + n)
}

// storedJob is what the scripts keep of a job.
type storedJob struct {
	Status     api.Status `json:"status"`
	Attempts   int        `json:"attempts"`
	Lane       string     `json:"lane"`
	Group      string     `json:"group"`
	Flow       string     `json:"flow"`
	Place      string     `json:"place"`
	Holder     string     `json:"holder"`
	Cancel     bool       `json:"cancel"`
	Deadline   int64      `json:"deadline"`
	Ticket     int64      `json:"ticket"`
	Session    string     `json:"session"`
	Background bool       `json:"background"`
	Parallel   bool       `json:"parallel"`
	Worker     string     `json:"worker"`
	Batch      string     `json:"batch"`
	Line       int64      `json:"line"`
	Retry      int        `json:"retry"`
	Cost       int        `json:"cost"`
	Object     string     `json:"object"`
	Counted    string     `json:"counted"`
	Slots      int        `json:"slots"`
	AwaitsRoom bool       `json:"awaits_room"`
}

func (r *rig) decode(meta string) (job storedJob) {
	r.must(codec.Unmarshal([]byte(meta), &job))
	return job
}

// derived matches the keys whose content follows from the jobs, batches, workers, sessions and snapshots.
var derived = regexp.MustCompile(`^sandq:((backlog|ticketed|held|cancels|count|jobs|ended-jobs|batches):.*|turns:.*:.*|batch:.*:.*:.*|` +
	`session:.*:.*:.*|(hosted|parked|sessions|live-sessions|session-counts):.*|sessions-ended|session-timers|waking|` +
	`(snapshots|snapshot-names):.*|snapshots|snapshot-expiries|` +
	`active|delayed|deadlines|finished|slots|batch-starts|batch-rests)$`)

// audit checks that every index and counter agrees with the jobs themselves.
func (r *rig) audit() dump {
	r.t.Helper()
	got, want, inPlace := r.dump(), dump{}, dump{}
	for key, fields := range got {
		if name, is := strings.CutPrefix(key, "sandq:job:"); is {
			r.deriveJob(got, want, inPlace, queue.ParseRef(name), fields)
		}
		if name, is := strings.CutPrefix(key, "sandq:worker:"); is && fields["offered"] != "0" {
			slots, _ := strconv.Atoi(fields["offered"])
			want.add("sandq:slots", fields["group"], slots)
			r.same(name+" is alive", got["sandq:workers"][name], 1)
		}
	}
	for key, fields := range got {
		if name, is := strings.CutPrefix(key, "sandq:session:"); is && strings.Count(name, ":") == 1 {
			r.deriveSession(got, want, inPlace, name)
		}
		if name, is := strings.CutPrefix(key, "sandq:snapshot:"); is {
			deriveSnapshot(want, inPlace, queue.ParseRef(name), fields)
			r.same("the checkpoint "+name+" has no session", fields["spec"] != "" && got["sandq:session:"+fields["session"]] == nil, false)
		}
		if name, is := strings.CutPrefix(key, "sandq:blob:"); is {
			for part := range strings.FieldsSeq(fields["parts"]) {
				inPlace.add("sandq:blob:"+queue.ParseRef(name).Tenant+":"+part, "pins", 1)
			}
		}
	}
	for key, fields := range got {
		if name, is := strings.CutPrefix(key, "sandq:batch:"); is && strings.Count(name, ":") == 1 && fields["expired"] == "" {
			r.deriveBatch(want, name, fields, inPlace[key])
		}
		if lane, is := strings.CutPrefix(key, "sandq:turns:"); is && !strings.Contains(lane, ":") {
			for tenant := range fields {
				r.same(tenant+" has a turn, and so a job", want[key+":"+tenant] != nil, true)
			}
		}
	}
	for ref := range got["sandq:outbox"] {
		r.same(ref+" of the outbox is final", r.decode(got["sandq:job:"+ref]["meta"]).Status.Final(), true)
	}
	r.auditBlobs(got, inPlace)
	r.auditStorage(got)
	r.auditTime(got)
	for key := range got {
		if derived.MatchString(key) && want[key] == nil {
			r.t.Fatalf("%s should not exist, but has %v", key, got[key])
		}
	}
	for key, members := range want {
		if !maps.Equal(got[key], members) {
			r.t.Fatalf("%s has %v, want %v", key, got[key], members)
		}
	}
	return got
}

// deriveJob adds to want the keys that a job belongs in, and to inPlace the fields that count it.
func (r *rig) deriveJob(got, want, inPlace dump, ref queue.Ref, fields map[string]string) {
	job, name := r.decode(fields["meta"]), ref.String()
	want.add("sandq:jobs:"+ref.Tenant, ref.ID, 1)
	for digest := range strings.FieldsSeq(fields["blobs"] + " " + fields["kept"]) {
		inPlace.add("sandq:blob:"+ref.Tenant+":"+digest, "pins", 1)
	}
	switch job.Place {
	case "backlog":
		want.add(fmt.Sprintf("sandq:backlog:%s:%s:%s", job.Lane, ref.Tenant, job.Flow), ref.ID, 1)
		flows := "sandq:turns:" + job.Lane + ":" + ref.Tenant
		if want[flows][job.Flow] == "" {
			want.add(flows, job.Flow, 1)
		}
		if got["sandq:turns:"+job.Lane][ref.Tenant]+got["sandq:capped:"+ref.Tenant][job.Lane] == "" {
			r.t.Fatalf("%s waits for a turn that its tenant will never get", name)
		}
	case "delayed":
		want.add("sandq:delayed", name, 1)
	case "ticketed":
		want.add("sandq:ticketed:"+job.Lane, name, 1)
	case "held":
		want.add("sandq:held:"+job.Holder, name, 1)
		if job.Cancel {
			want.add("sandq:cancels:"+job.Holder, name, 1)
		}
	}
	if job.Session != "" {
		deriveSessionJob(want, ref.ID, job)
		r.auditSessionJob(got, name, job)
	} else if job.Place == "ticketed" || job.Place == "held" {
		want.add("sandq:active", ref.Tenant, 1)
	}
	if job.Status.Final() != (job.Place == "") {
		r.t.Fatalf("%s is %s, and has the place %q", name, job.Status, job.Place)
	}
	if job.Status == api.StatusQueued && job.Deadline != 0 {
		want.add("sandq:deadlines", name, 1)
	}
	needsSpec := !job.Status.Final()
	if needsSpec {
		want.add("sandq:count:"+string(job.Status), cmp.Or(job.Group, strings.Split(job.Lane, ".")[0]), 1)
	}
	if job.Batch != "" {
		needsSpec = deriveRow(got, want, inPlace, ref, job) || needsSpec
	} else if job.Status.Final() {
		want.add("sandq:finished", name, 1)
		want.add("sandq:ended-jobs:"+ref.Tenant, ref.ID, 1)
	}
	if (fields["spec"] != "") != needsSpec {
		r.t.Fatalf("%s is %s, and has the spec %q", name, job.Status, fields["spec"])
	}
}

// deriveRow also reports whether a retry would take the row.
func deriveRow(got, want, inPlace dump, ref queue.Ref, job storedJob) bool {
	key, row := "sandq:batch:"+job.Batch, strings.SplitN(ref.ID, "-", 3)[2]
	if job.Status.Final() {
		want.add(key+":results", row, 1)
	}
	if got["sandq:job:"+queue.BatchRef(queue.ParseRef(job.Batch)).Row(job.Line, job.Retry+1).String()] != nil {
		return false
	}
	want.add(key+":lines", row, 1)
	inPlace.add(key, "jobs:"+string(job.Status), 1)
	if retryable(job.Status) {
		want.add(key+":retryable", row, 1)
	}
	return retryable(job.Status)
}

func retryable(status api.Status) bool {
	return slices.Contains([]api.Status{api.StatusLost, api.StatusError, api.StatusExpired}, status)
}

func (r *rig) deriveBatch(want dump, name string, fields, tallies map[string]string) {
	for _, status := range api.Statuses() {
		if field := "jobs:" + string(status); fields[field] != tallies[field] {
			r.t.Fatalf("batch %s counts %q %s, want %q", name, fields[field], field, tallies[field])
		}
	}
	ref := queue.ParseRef(name)
	want.add("sandq:batches:"+ref.Tenant, ref.ID, 1)
	if tallies["jobs:queued"]+tallies["jobs:running"]+fields["retrying"] == "" {
		want.add("sandq:batch-rests", name, 1)
	}
}

// lasting matches what a ledger has after all retention has passed.
var lasting = regexp.MustCompile(`^(test:clock|asynq:queues|sandq:(format|sequence|lanes|shares|watch|results|sizes|store|usage:.*|turned-away:.*))$`)

// expectEmpty lets all retention pass, and checks that only tombstones with an end are left.
func (r *rig) expectEmpty() {
	r.t.Helper()
	r.wire.twice = false
	for range 2 { // a blob's retention starts when its job ends
		r.reapOld(retention)
	}
	r.emptyTrash()
	r.pass(time.Minute)
	r.must(r.Retention.SweepAccounts(ctx, time.Second))
	for key, fields := range r.dump() {
		if tombstone := fields["expired"] != "" && len(fields) == 2 && r.redis.TTL(ctx, key).Val() > 0; !tombstone && !lasting.MatchString(key) {
			r.t.Fatalf("%s is left, with %q", key, fields)
		}
	}
}
