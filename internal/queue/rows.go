package queue

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var batchAppendScript = loadScript("batch_append")

// One script appends at most this many rows, and about this many bytes.
const (
	appendRows  = 200
	appendBytes = 1 << 20
)

// ErrRowID means that an id has the form that is kept for the rows of batches.
var ErrRowID = errors.New("the id is that of a batch's row")

var (
	rowID        = regexp.MustCompile(`^row-[a-z2-7]{24}-[0-9]+(-[0-9]+)?$`)
	stemEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567")
)

// Row returns the job that a line has after a number of retries.
func (r BatchRef) Row(line int64, retry int) Ref {
	name := strconv.FormatInt(line, 10)
	if retry > 0 {
		name += "-" + strconv.Itoa(retry)
	}
	return r.job(name)
}

// job returns the job of a row's name. It hashes the batch's id, which could
// fill a job's id by itself.
func (r BatchRef) job(name string) Ref {
	sum := sha256.Sum256([]byte(r.ID))
	return Ref{Tenant: r.Tenant, ID: "row-" + stemEncoding.EncodeToString(sum[:15]) + "-" + name}
}

// NewRow is a validated row. Its job's Ref is not used.
type NewRow struct {
	Line int64
	Job  *NewJob
}

// RowError is the refusal of one row.
type RowError struct {
	Line int64
	// Err is ErrConflict, ErrClosed or a *MissingBlobError.
	Err error
}

func (e *RowError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *RowError) Unwrap() error { return e.Err }

// Rows adds jobs to batches, and lists them.
type Rows struct{ client connection }

// Append adds rows with distinct lines to a batch, and skips those that it has.
// It works in steps, so after an error some rows may have been added.
func (r *Rows) Append(ctx context.Context, ref BatchRef, rows []NewRow) error {
	for len(rows) > 0 {
		var args script.Args
		args, rows = appendStep(ref, rows)
		reply, err := run(ctx, r.client, batchAppendScript, args).Slice()
		if err != nil {
			return err
		}
		err = refusal(reply)
		if line := integer(text(reply, 1)); line != 0 {
			return &RowError{Line: line, Err: err}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// appendStep returns the arguments of one script, and the rows that it leaves.
func appendStep(ref BatchRef, rows []NewRow) (args script.Args, rest []NewRow) {
	batch := ref.String()
	least, greatest := rows[0].Line, rows[0].Line
	list := make([]any, 0, 4*min(len(rows), appendRows))
	taken, bytes := 0, 0
	for ; taken < len(rows) && taken < appendRows && bytes < appendBytes; taken++ {
		row := rows[taken]
		initial := row.Job.initialMeta()
		initial.Batch = batch
		initial.Line = row.Line
		initial.Flow += "." + ref.ID
		list = append(list, codec.MustMarshal(&initial), codec.MustMarshal(&row.Job.Head), row.Job.Spec, strings.Join(row.Job.Blobs, " "))
		least = min(least, row.Line)
		greatest = max(greatest, row.Line)
		bytes += row.Job.Bytes()
	}
	return script.Args{"batch": batch, "least_line": least, "greatest_line": greatest, "row_list": list}, rows[taken:]
}

// Fingerprints returns the fingerprints of those lines that a batch has.
func (r *Rows) Fingerprints(ctx context.Context, ref BatchRef, lines []int64) (map[int64]string, error) {
	fingerprints := make(map[int64]string, len(lines))
	if len(lines) == 0 {
		return fingerprints, nil
	}
	least, greatest := strconv.FormatInt(slices.Min(lines), 10), strconv.FormatInt(slices.Max(lines), 10)
	if among, err := redisOf(r.client).ZCount(ctx, keys.BatchLines(ref.String()), least, greatest).Result(); err != nil || among == 0 {
		return fingerprints, classify(err)
	}
	replies, err := redisOf(r.client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, line := range lines {
			p.HMGet(ctx, ref.Row(line, 0).key(), "meta")
		}
		return nil
	})
	if err != nil {
		return nil, classify(err)
	}
	for i, reply := range replies {
		record, err := decodeRecord(ref.Row(lines[i], 0), reply.(*redis.SliceCmd).Val())
		switch {
		case err == nil:
			fingerprints[lines[i]] = record.meta.Fingerprint
		case !errors.Is(err, ErrNotFound):
			return nil, err
		}
	}
	return fingerprints, nil
}

// Page is a batch and some of its jobs, as they stood at one moment.
type Page struct {
	Batch *Batch
	Jobs  []Ref
	// More says that other jobs follow these.
	More bool
}

// ErrPastEnd means that a batch does not have that many results.
var ErrPastEnd = errors.New("the position is past the batch's results")

// ByFinish returns up to limit final jobs in the order of their end, leaving out
// the first skip. That order only ever grows at its end.
func (r *Rows) ByFinish(ctx context.Context, ref BatchRef, skip int64, limit int) (*Page, error) {
	p, key := redisOf(r.client).TxPipeline(), keys.BatchResults(ref.String())
	length := p.LLen(ctx, key)
	page, err := readPage(ctx, p, ref, p.LRange(ctx, key, skip, skip+int64(limit)), limit)
	if err == nil && skip > length.Val() {
		return nil, ErrPastEnd
	}
	return page, err
}

// ByLine returns the latest jobs of up to limit rows after a line, final or
// not. While a retry is replacing jobs, it returns none.
func (r *Rows) ByLine(ctx context.Context, ref BatchRef, after int64, limit int) (*Page, error) {
	p := redisOf(r.client).TxPipeline()
	names := p.ZRangeByScore(ctx, keys.BatchLines(ref.String()), &redis.ZRangeBy{Min: "(" + strconv.FormatInt(after, 10), Max: "+inf", Count: int64(limit) + 1})
	page, err := readPage(ctx, p, ref, names, limit)
	if err == nil && page.Batch.has("retrying") {
		page.Jobs = nil
	}
	return page, err
}

func readPage(ctx context.Context, p redis.Pipeliner, ref BatchRef, names *redis.StringSliceCmd, limit int) (*Page, error) {
	fields := p.HGetAll(ctx, keys.Batch(ref.String()))
	if _, err := p.Exec(ctx); err != nil {
		return nil, classify(err)
	}
	batch, err := decodeBatch(ref, fields.Val())
	if err != nil {
		return nil, err
	}
	page := &Page{Batch: batch, More: len(names.Val()) > limit}
	for _, name := range names.Val()[:min(len(names.Val()), limit)] {
		page.Jobs = append(page.Jobs, ref.job(name))
	}
	return page, nil
}
