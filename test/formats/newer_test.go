//go:build linux

package formats_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/test/fleet"
)

const refusal = "has format version 2, and this release reads 1 to 1: upgrade sandq"

// newer returns a msgpack record with version 2.
func newer(t *testing.T, record string) string {
	if !strings.Contains(record, "\xa1v\x01") {
		t.Fatalf("there is no version in %q", record)
	}
	return strings.Replace(record, "\xa1v\x01", "\xa1v\x02", 1)
}

func (d dump) find(kind, prefix string) []string {
	return d[slices.IndexFunc(d, func(words []string) bool { return words[0] == kind && strings.HasPrefix(words[1], prefix) })]
}

func TestNewerFormatsAreRefusedByName(t *testing.T) {
	t.Parallel()
	f, d := scenes[0].load(t)
	ctx, dispatcher := f.Context(), f.Dispatchers[0]
	snapshot := d.find("get", "/v1/snapshots/")[1]

	for _, c := range []struct{ key, field, method, path string }{
		{"job:default:long", "meta", http.MethodGet, "/v1/jobs/long"},
		{"job:default:queued", "meta", http.MethodPost, "/v1/jobs/queued/cancel"}, // a script reads this one
		{"session:default:desk", "meta", http.MethodGet, "/v1/sessions/desk"},
		{"snapshot:default:" + strings.TrimPrefix(snapshot, "/v1/snapshots/"), "data", http.MethodGet, snapshot},
		{"batch:default:rows", "v", http.MethodGet, "/v1/batches/rows"},
	} {
		key, next := "sandq:"+c.key, "2"
		was := f.Ledger.HGet(ctx, key, c.field).Val()
		if c.field != "v" {
			next = newer(t, was)
		}
		must(t, f.Ledger.HSet(ctx, key, c.field, next).Err())
		if got := call(t, f, c.method, c.path); !strings.Contains(got, refusal) || f.Ledger.HGet(ctx, key, c.field).Val() != next {
			t.Errorf("%s: got %s", c.key, got)
		}
		must(t, f.Ledger.HSet(ctx, key, c.field, was).Err())
	}

	result := d.find("message", "sandq-store.result.")[2]
	if got, _, err := results.DecodeResult(&nats.Msg{Data: []byte(result)}); err != nil || got.ID != "long" || string(got.Stdout) != fleet.Count(300) {
		t.Errorf("a result of version 1: got %+v and %v", got, err)
	}
	if _, _, err := results.DecodeResult(&nats.Msg{Data: []byte(newer(t, result))}); err == nil || !strings.Contains(err.Error(), refusal) {
		t.Errorf("a newer result: got %v", err)
	}

	stop(dispatcher.Process)
	worker := f.NewWorker()
	changed := func(line []string, at int, to string, check func()) {
		was := line[at]
		line[at] = to
		d.restore(t, f)
		check()
		line[at] = was
	}
	exits := func(refusal string, daemons ...*fleet.Process) func() {
		return func() {
			for _, p := range daemons {
				before := len(p.Log())
				p.Launch()
				if !strings.Contains(p.AwaitEnd(), "exit status 1") || !strings.Contains(p.Log()[before:], refusal) {
					t.Error(p.Ending())
				}
			}
		}
	}
	changed(d[slices.IndexFunc(d, func(words []string) bool { return slices.Contains(words, "sandq:format") })], 3, "4", exits("has format version 4, and this release reads 1 to 3: upgrade sandq", dispatcher.Process, worker.Process))
	for _, name := range streamNames {
		stream := d.find("stream", `{"name":"`+name)
		changed(stream, 1, strings.Replace(stream[1], `"sandq_format":"1"`, `"sandq_format":"2"`, 1), exits(refusal, dispatcher.Process))
	}
	chunk := d.find("message", "sandq-store.output.")
	changed(chunk, 2, newer(t, chunk[2]), func() {
		dispatcher.Restart()
		if got := get(t, f, "/v1/jobs/long"); !strings.Contains(got, refusal) {
			t.Errorf("newer output: got %s", got)
		}
	})
	worker.Restart()
	resumeWork(t, f)
}
