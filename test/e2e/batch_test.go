//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/testenv"
)

func init() {
	shareTemplates("templates: {batch-unserved: {group: batch-unserved, pool: {min: 0}}}")
}

// httpBatch is a batch that is reached by plain HTTP.
type httpBatch struct {
	t  *testing.T
	c  caller
	id string
}

// openBatch creates a batch, which is cancelled when the test ends.
func openBatch(t *testing.T, c caller, defaults string) httpBatch {
	t.Helper()
	b := httpBatch{t, c, decode[api.Batch](t, c.call(t, "POST /v1/batches", `{"defaults": `+defaults+`}`)).ID}
	t.Cleanup(func() {
		b.do("POST /cancel", "")
		b.do("GET ?wait=60s", "")
	})
	return b
}

// call sends a request whose path is relative to the batch's.
func (b httpBatch) call(line, body string) reply {
	return b.c.call(b.t, strings.Replace(line, " ", " /v1/batches/"+b.id, 1), body)
}

func (b httpBatch) do(line, body string) *api.Batch {
	b.t.Helper()
	return decode[api.Batch](b.t, b.call(line, body))
}

func (b httpBatch) results(query string) *api.BatchResults {
	b.t.Helper()
	return decode[api.BatchResults](b.t, b.call("GET /results?"+query, ""))
}

// finish closes the batch and waits for its end.
func (b httpBatch) finish() *api.Batch {
	b.t.Helper()
	b.do("POST /close", "")
	return b.do("GET ?wait=1000h", "") // no wait is too long to ask for
}

// rowsBody numbers jobs from 1.
func rowsBody(jobs ...string) string {
	rows := make([]string, len(jobs))
	for i, job := range jobs {
		rows[i] = fmt.Sprintf(`{"line": %d, "job": %s}`, i+1, job)
	}
	return `{"rows": [` + strings.Join(rows, ",") + `]}`
}

func expectFinished(t *testing.T, batch *api.Batch, counts map[api.Status]int64) {
	t.Helper()
	var rows int64
	for _, status := range api.Statuses() {
		rows += counts[status]
		if got, listed := batch.Counts[status]; !listed || got != counts[status] {
			t.Fatalf("got the counts %v, want %v", batch.Counts, counts)
		}
	}
	if batch.State != api.BatchFinished || batch.Rows != rows || batch.FinishedAt == nil {
		t.Fatalf("got %+v, want it finished with %d rows", batch, rows)
	}
}

func expectLines(t *testing.T, page *api.BatchResults, done bool, want ...int64) {
	t.Helper()
	var got []int64
	for _, job := range page.Jobs {
		got = append(got, job.Line)
	}
	if !slices.Equal(got, want) || page.Done != done {
		t.Fatalf("got the lines %v and done %t, want %v and %t", got, page.Done, want, done)
	}
}

func TestBatchRowsTakeDefaultsAndAreOrdinaryJobs(t *testing.T) {
	s := shared(t)
	b := openBatch(t, s.caller, `{"env": {"A": "batch", "B": "batch"}, "language": "bash", "limits": {"output_bytes": 9}}`)
	conn, err := nats.Connect(s.dev.NATSURL)
	testenv.Must(t, err)
	defer conn.Close()
	published, err := conn.SubscribeSync(b.do("GET ", "").ResultSubject)
	testenv.Must(t, err)
	testenv.Must(t, conn.Flush())

	b.do("POST /rows", rowsBody(`{"shell": "echo $A $B", "env": {"B": "ß"}}`, `{"code": "echo 0123456789; exit 3"}`,
		`{"code": "print('0123456789')", "language": "python", "limits": {"output_bytes": 99}, "name": "third"}`))
	batch := b.finish()
	expectFinished(t, batch, map[api.Status]int64{api.StatusSucceeded: 2, api.StatusFailed: 1})
	if kept := batch.ExpiresAt.Sub(*batch.FinishedAt); kept != 24*time.Hour {
		t.Errorf("the batch is kept for %s after its end", kept)
	}
	page := b.results("order=line")
	expectLines(t, page, true, 1, 2, 3)
	expect(t, &page.Jobs[0], api.StatusSucceeded, "batch ß\n")
	expect(t, &page.Jobs[1], api.StatusFailed, "012345678")
	expect(t, &page.Jobs[2], api.StatusSucceeded, "0123456789\n")
	if job := s.wait(t, page.Jobs[2].ID); job.Batch != b.id || job.Line != 3 || job.Name != "third" {
		t.Errorf("got %+v by its id", job)
	}
	for heard := map[int64]bool{}; len(heard) < 3; {
		msg, err := published.NextMsg(90 * time.Second)
		testenv.Must(t, err)
		var result api.ResultMessage
		testenv.Must(t, codec.Unmarshal(msg.Data, &result))
		heard[result.Line] = true
		if msg.Subject != page.Jobs[result.Line-1].ResultSubject {
			t.Errorf("line %d came on %s", result.Line, msg.Subject)
		}
	}
	s.call(t, "POST /v1/jobs", `{"shell": "true", "id": "`+page.Jobs[0].ID+`-1"}`).refusal(t, api.CodeIDConflict)
	for _, line := range []string{"GET ", "GET /results", "POST /close", "POST /cancel"} {
		httpBatch{t, s.other, b.id}.call(line, "").refusal(t, api.CodeBatchNotFound)
	}
}

func TestBatchRequestsCanAllBeRepeated(t *testing.T) {
	s := shared(t)
	b := httpBatch{t, s.other, "check"} // also the name of a route
	first := decode[api.Batch](t, s.other.call(t, "POST /v1/batches", `{"id": "check", "name": "ü *.>", "labels": {"run": "7"}}`))
	again := decode[api.Batch](t, s.other.call(t, "POST /v1/batches", `{"labels": {"run": "7"}, "name": "ü *.>", "id": "check", "defaults": {"priority": "low"}}`))
	if !again.CreatedAt.Equal(first.CreatedAt) || again.Name != "ü *.>" || again.Labels["run"] != "7" {
		t.Errorf("got %+v, and then %+v", first, again)
	}
	s.other.call(t, "POST /v1/batches", `{"id": "check"}`).refusal(t, api.CodeIDConflict)

	const one, two = `{"shell": "echo 1"}`, `{"shell": "echo 2"}`
	b.do("POST /rows", rowsBody(one))
	if e := b.call("POST /rows", rowsBody(two, two)).refusal(t, api.CodeIDConflict); e.Details.Line != 1 {
		t.Errorf("got %+v", e)
	}
	b.do("POST /rows", `{"rows": [{"line": 2, "job": `+two+`}, {"line": 2, "job": `+two+`}]}`)
	ended := b.finish().FinishedAt
	b.do("POST /rows", rowsBody(one, two))
	if e := b.call("POST /rows", rowsBody(one, two, one)).refusal(t, api.CodeBatchClosed); e.Details.Line != 3 {
		t.Errorf("got %+v", e)
	}
	b.do("POST /close", "")
	batch := b.do("POST /cancel", "")
	expectFinished(t, batch, map[api.Status]int64{api.StatusSucceeded: 2})
	if batch.Canceled || !batch.FinishedAt.Equal(*ended) {
		t.Errorf("a finished batch changed: %+v", batch)
	}

	newer := openBatch(t, s.other, "{}")
	list := decode[api.BatchList](t, s.other.call(t, "GET /v1/batches?limit=1", ""))
	rest := decode[api.BatchList](t, s.other.call(t, "GET /v1/batches?limit=1&cursor="+list.Next, ""))
	if list.Batches[0].ID != newer.id || rest.Batches[0].ID != b.id {
		t.Errorf("listed %+v, and then %+v", list, rest)
	}
}

func TestBatchBadRowIsNamedByLineAndFieldAndNothingIsQueued(t *testing.T) {
	s := shared(t)
	b := openBatch(t, s.caller, "{}")
	absent := api.Digest([]byte("never uploaded"))
	bad := []struct {
		job   string
		code  api.Code
		field string
	}{
		{`{"shel": "x"}`, api.CodeUnknownField, "shel"},
		{`{"shell": 1}`, api.CodeInvalidRequest, "shell"},
		{`null`, api.CodeInvalidRequest, "job"},
		{`{}`, api.CodeInvalidRequest, "argv"},
		{`{"shell": "x", "id": "mine"}`, api.CodeInvalidRequest, "id"},
		{`{"shell": "x", "template": "none"}`, api.CodeUnknownTemplate, "template"},
		{`{"code": "x", "language": "java"}`, api.CodeUnknownLanguage, "language"},
		{`{"shell": "x", "limits": {"timeout_s": 0}}`, api.CodeInvalidRequest, "limits.timeout_s"},
		{`{"shell": "x", "limits": {"memory_mb": 9000000}}`, api.CodeLimitExceeded, "limits.memory_mb"},
		{`{"shell": "x", "cases": [{}, {"expected_blob": "` + absent + `"}]}`, api.CodeBlobNotFound, "cases[1].expected_blob"},
	}
	good := slices.Repeat([]string{`{"shell": "true"}`}, 250) // more than the ledger takes in one step
	var all []string
	for _, row := range bad {
		e := b.call("POST /rows", rowsBody(append(good, row.job)...)).refusal(t, row.code)
		if e.Details.Line != 251 || e.Details.Field != row.field || !strings.HasPrefix(e.Message, "line 251: ") {
			t.Errorf("%s got %+v", row.job, e)
		}
		all = append(all, row.job, good[0])
	}
	problems := decode[api.BatchProblems](t, s.call(t, "POST /v1/batches/check", rowsBody(all...))).Problems
	if len(problems) != len(bad) {
		t.Fatalf("the check found %d of %d problems", len(problems), len(bad))
	}
	for i, p := range problems {
		if p.Line != int64(2*i+1) || p.Error.Code != bad[i].code || p.Error.Details.Field != bad[i].field {
			t.Errorf("the check says of %s: line %d, %+v", bad[i].job, p.Line, p.Error)
		}
		if p.Error.Code == api.CodeUnknownLanguage && !strings.Contains(p.Error.Suggestion, "polyglot") {
			t.Errorf("no template with the language is named: %s", p.Error.Suggestion)
		}
	}
	b.call("POST /rows", `{"rows": [{"job": {"shell": "x"}}]}`).refusal(t, api.CodeInvalidRequest)
	b.call("POST /rows", rowsBody(slices.Repeat(good, 5)...)).refusal(t, api.CodeLimitExceeded)
	expectFinished(t, b.finish(), nil)
}

func TestBatchBadRequestsNameTheirField(t *testing.T) {
	s := shared(t)
	for body, field := range map[string]string{
		`{"id": "_"}`:                          "id",
		`{"id": "a.b"}`:                        "id",
		`{"defaults": {"priority": "urgent"}}`: "defaults.priority",
		`{"defaults": {"template": "none"}}`:   "defaults.template",
		`{"defaults": {"template": "default", "language": "cobol"}}`:         "defaults.language",
		`{"defaults": {"build_limits": {"pids": -1}}}`:                       "defaults.build_limits.pids",
		`{"defaults": {"env": {"A": "` + strings.Repeat("x", 17000) + `"}}}`: "defaults.env",
	} {
		var got api.ErrorBody
		r := s.call(t, "POST /v1/batches", body)
		if err := json.Unmarshal(r.body, &got); err != nil || r.status != http.StatusBadRequest || got.Error.Details.Field != field {
			t.Errorf("%.80s got HTTP %d, %s", body, r.status, r.body)
		}
	}
	b := openBatch(t, s.caller, "{}")
	for _, query := range []string{"order=size", "cursor=x", "cursor=f-1", "cursor=f1", "cursor=3", "order=line&cursor=f0", "limit=0"} {
		b.call("GET /results?"+query, "").refusal(t, api.CodeInvalidRequest)
	}
	b.call("POST /retry", "{}").refusal(t, api.CodeInvalidRequest)
	b.call("POST /retry", `{"round": 2}`).refusal(t, api.CodeInvalidRequest)
	b.call("GET /rows", "").refusal(t, api.CodeMethodNotAllowed)
}

func TestBatchResultsComeAsTheyFinishOrByLine(t *testing.T) {
	b := openBatch(t, shared(t).caller, "{}")
	b.do("POST /rows", rowsBody(`{"shell": "echo 1"}`, `{"shell": "true", "template": "batch-unserved"}`))
	first := b.results("wait=90s")
	expectLines(t, first, false, 1)
	b.do("POST /rows", `{"rows": [{"line": 1000000000000, "job": {"shell": "echo last"}}]}`)
	second := b.results("wait=90s&output=false&cursor=" + first.Next)
	expectLines(t, second, false, api.MaxBatchLine)
	expect(t, &second.Jobs[0], api.StatusSucceeded, "")
	idle := b.results("wait=20ms&cursor=" + second.Next)
	expectLines(t, idle, false)
	byLine := b.results("order=line")
	expectLines(t, byLine, false, 1)

	expectFinished(t, b.do("POST /cancel", ""), map[api.Status]int64{api.StatusSucceeded: 2, api.StatusCanceled: 1})
	expectLines(t, b.results("cursor="+idle.Next), true, 2)
	expectLines(t, b.results("limit=1&cursor="+first.Next), false, api.MaxBatchLine)
	expectLines(t, b.results("order=line&cursor="+byLine.Next), true, 2, api.MaxBatchLine)
}

func TestBatchPagesAreBoundedInBytes(t *testing.T) {
	b := openBatch(t, shared(t).caller, `{"limits": {"output_bytes": 5000000}}`)
	const large = `{"shell": "head -c 4500000 /dev/zero | tr '\\0' x"}`
	b.do("POST /rows", rowsBody(large, `{"shell": "wc -c", "stdin": "`+strings.Repeat("y", 100_000)+`"}`))
	b.finish()
	page := b.results("order=line")
	expectLines(t, page, false, 1)
	expect(t, &page.Jobs[0], api.StatusSucceeded, strings.Repeat("x", 4_500_000))
	page = b.results("order=line&cursor=" + page.Next)
	expectLines(t, page, true, 2)
	expect(t, &page.Jobs[0], api.StatusSucceeded, "100000\n")
	expectLines(t, b.results("order=line&output=false"), true, 1, 2)
}

func TestBatchRetryRunsOnlyRowsWithoutAVerdict(t *testing.T) {
	b := openBatch(t, shared(t).caller, "{}")
	b.do("POST /rows", rowsBody(`{"shell": "exit 1"}`, `{"shell": "true", "cwd": "missing"}`,
		`{"shell": "true", "template": "batch-unserved", "start_within_s": 0.01}`))
	counts := map[api.Status]int64{api.StatusFailed: 1, api.StatusError: 1, api.StatusExpired: 1}
	expectFinished(t, b.finish(), counts)
	before, seen := b.results("order=line").Jobs, b.results("").Next
	for range 2 {
		b.do("POST /retry", `{"round": 1}`)
		expectFinished(t, b.finish(), counts)
	}
	news := b.results("cursor=" + seen)
	if len(news.Jobs) != 2 || news.Batch.Round != 1 || !news.Done {
		t.Fatalf("got %+v", news)
	}
	after := b.results("order=line").Jobs
	for _, job := range news.Jobs {
		if old := before[job.Line-1]; job.RetryOf != old.ID || job.ID == old.ID || job.Status != old.Status || after[job.Line-1].ID != job.ID {
			t.Errorf("got %+v in place of %+v", job, old)
		}
	}
}

func TestBatchYieldsToAHighJobAndItsCancelKillsWhatRuns(t *testing.T) {
	s := shared(t)
	b := openBatch(t, s.caller, "{}")
	b.do("POST /rows", rowsBody(slices.Repeat([]string{`{"argv": ["sleep", "300"]}`}, 500)...))
	testenv.Eventually(t, "the batch has every slot", func() bool { return b.do("GET ", "").Counts[api.StatusRunning] == slots })
	high := s.submit(t, api.JobRequest{Argv: []string{"echo", "high"}, Priority: api.PriorityHigh})
	var running []api.JobInfo
	for cursor := ""; len(running) == 0; {
		page := decode[api.JobList](t, s.call(t, "GET /v1/jobs?status=running&cursor="+cursor, ""))
		running, cursor = page.Jobs, page.Next
	}
	s.call(t, "POST /v1/jobs/"+running[0].ID+"/cancel", "")
	expect(t, decode[api.Job](t, s.call(t, "GET /v1/jobs/"+high+"?wait=60s", "")), api.StatusSucceeded, "high\n") // only one slot has come free

	if batch := b.do("POST /cancel", ""); !batch.Canceled || batch.Counts[api.StatusQueued] != 0 {
		t.Errorf("got %+v", batch)
	}
	expectFinished(t, b.do("GET ?wait=90s", ""), map[api.Status]int64{api.StatusCanceled: 500})
	b.call("POST /retry", `{"round": 1}`).refusal(t, api.CodeBatchClosed)
}
