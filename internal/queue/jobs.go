package queue

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	submitScript    = loadScript("job_submit")
	cancelScript    = loadScript("job_cancel")
	jobTimersScript = loadScript("job_timers")
)

// ErrConflict means that an id belongs to a different job.
var ErrConflict = errors.New("the id belongs to a different job")

// MissingBlobError names a blob that a job needs and its tenant lacks.
type MissingBlobError struct{ Digest string }

func (e *MissingBlobError) Error() string { return "there is no blob " + e.Digest }

// NewJob is a validated job.
type NewJob struct {
	Ref Ref
	// Fingerprint is equal for equal requests.
	Fingerprint string
	Group       string
	Priority    api.Priority
	Idempotent  bool
	StartWithin time.Duration
	// Retention, unless 0, is how long after its end its output and files are deleted.
	Retention time.Duration
	Head      Head
	// Revision is the spec's. Its image is kept for as long as the job may run.
	Revision string
	// Session is the id of the one that it runs in, if any.
	Session              string
	Background, Parallel bool
	// MustWake says that the session was hibernated, or about to be, when the job was admitted. It is not stored.
	MustWake bool
	// Spec is from Spec.Encode, and Blobs are all that it needs.
	Spec  []byte
	Blobs []string
}

// Bytes returns about how much of the job is the caller's own.
func (j *NewJob) Bytes() int {
	size := len(j.Spec) + len(j.Head.Name) + len(strings.Join(j.Blobs, " "))
	for key, value := range j.Head.Labels {
		size += len(key) + len(value)
	}
	return size
}

func lane(group string, high bool) string {
	if high {
		return group + ".high"
	}
	return group + ".normal"
}

func (j *NewJob) initialMeta() meta {
	m := meta{
		V: FormatVersion, Fingerprint: j.Fingerprint, Idempotent: j.Idempotent, Revision: j.Revision, Retention: j.Retention.Microseconds(),
		Lane: lane(j.Group, j.Priority == api.PriorityHigh), Flow: string(cmp.Or(j.Priority, api.PriorityNormal)),
	}
	if j.Session != "" {
		m.Session, m.Background, m.Parallel = Ref{j.Ref.Tenant, j.Session}.String(), j.Background, j.Parallel
	}
	if j.StartWithin > 0 {
		m.Within = max(j.StartWithin.Microseconds(), 1)
	}
	return m
}

// Jobs accepts, reads and cancels jobs.
type Jobs struct{ client connection }

// Submit accepts a job, or returns the same job from before.
func (j *Jobs) Submit(ctx context.Context, job *NewJob) (*Record, error) {
	if rowID.MatchString(job.Ref.ID) {
		return nil, ErrRowID
	}
	reply, err := run(ctx, j.client, submitScript, script.Args{
		"ref":              job.Ref.String(),
		"meta":             codec.MustMarshal(job.initialMeta()),
		"head":             codec.MustMarshal(job.Head),
		"spec":             job.Spec,
		"digests":          strings.Join(job.Blobs, " "),
		"max_session_jobs": MaxSessionJobs,
	}).Slice()
	err = cmp.Or(err, refusal(reply))
	if err != nil {
		return nil, err
	}
	return decodeRecord(job.Ref, reply[1])
}

// Existing returns the job that an earlier Submit accepted under this id and
// fingerprint. It writes nothing.
func (j *Jobs) Existing(ctx context.Context, ref Ref, fingerprint string) (*Record, error) {
	record, err := j.Get(ctx, ref)
	if err == nil && record.meta.Fingerprint != fingerprint {
		return nil, ErrConflict
	}
	return record, err
}

// Get returns a job.
func (j *Jobs) Get(ctx context.Context, ref Ref) (*Record, error) {
	fields, err := redisOf(j.client).HMGet(ctx, ref.key(), "meta", "head", "result").Result()
	if err != nil {
		return nil, classify(err)
	}
	return decodeRecord(ref, fields)
}

// GetAll returns those of the jobs that exist, in order.
func (j *Jobs) GetAll(ctx context.Context, refs []Ref) ([]*Record, error) {
	return readJobs(ctx, j.client, refs)
}

func readJobs(ctx context.Context, client connection, refs []Ref) ([]*Record, error) {
	replies, err := redisOf(client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, ref := range refs {
			p.HMGet(ctx, ref.key(), "meta", "head", "result")
		}
		return nil
	})
	if err != nil {
		return nil, classify(err)
	}
	records := make([]*Record, 0, len(refs))
	for i, reply := range replies {
		record, err := decodeRecord(refs[i], reply.(*redis.SliceCmd).Val())
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

// List returns up to limit jobs of a tenant, newest first, and the cursor of the
// rest. The cursor 0 is both the start and the end.
func (j *Jobs) List(ctx context.Context, tenant string, cursor int64, limit int) ([]*Record, int64, error) {
	return j.list(ctx, keys.TenantJobs(tenant), tenant, cursor, limit)
}

func (j *Jobs) list(ctx context.Context, key, tenant string, cursor int64, limit int) ([]*Record, int64, error) {
	ids, next, err := newest(ctx, j.client, key, cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	records, err := j.GetAll(ctx, refsOf(tenant, ids))
	return records, next, err
}

// Cancel ends a job that waits, and asks for the end of one that runs. It also
// returns the incarnation that held the job, if one did.
func (j *Jobs) Cancel(ctx context.Context, ref Ref) (*Record, string, error) {
	reply, err := run(ctx, j.client, cancelScript, script.Args{"ref": ref.String()}).Slice()
	if err != nil {
		return nil, "", notFound(err)
	}
	record, err := decodeRecord(ref, reply[0])
	return record, text(reply, 1), err
}

// ListInSession is List for the jobs of a session, or only those that are not final.
func (j *Jobs) ListInSession(ctx context.Context, ref Ref, unfinished bool, cursor int64, limit int) ([]*Record, int64, error) {
	if unfinished {
		return j.list(ctx, keys.SessionOpenJobs(ref.String()), ref.Tenant, cursor, limit)
	}
	return j.list(ctx, keys.SessionJobs(ref.String()), ref.Tenant, cursor, limit)
}

// Ended is a final job, with its place in the order in which jobs ended.
type Ended struct {
	Ref    Ref
	Number int64
}

// EndedAfter returns up to limit of a tenant's jobs outside batches that ended after the one with this
// number, oldest first. With the id of a session, it returns only that session's.
func (j *Jobs) EndedAfter(ctx context.Context, tenant, sessionID string, number int64, limit int) ([]Ended, error) {
	key := keys.TenantResults(tenant)
	if sessionID != "" {
		key = keys.SessionResults(Ref{tenant, sessionID}.String())
	}
	after := &redis.ZRangeBy{Min: "(" + strconv.FormatInt(number, 10), Max: "+inf", Count: int64(limit)}
	page, err := redisOf(j.client).ZRangeByScoreWithScores(ctx, key, after).Result()
	ended := make([]Ended, len(page))
	for i, entry := range page {
		ended[i] = Ended{Ref: Ref{tenant, entry.Member.(string)}, Number: int64(entry.Score)}
	}
	return ended, classify(err)
}

// FireTimers expires the jobs that are late, and requeues those whose back-off is over.
func (j *Jobs) FireTimers(ctx context.Context) error {
	return runUntilDone(ctx, j.client, jobTimersScript, nil)
}
