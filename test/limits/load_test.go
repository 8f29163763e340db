//go:build linux

package limits

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// waitAll submits jobs that cannot start, each with a wait. Once all are accepted it calls meanwhile, and cancels them.
func (f capped) waitAll(t *testing.T, count int, fields string, meanwhile func()) {
	prefix := api.NewID()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	var waiters sync.WaitGroup
	for i := range count {
		waiters.Go(func() {
			// A copy of large fields for each would stall this process for longer than a dispatcher waits for headers.
			head := fmt.Sprintf(`{"id":"%s-%d","template":"idle","argv":["a"]`, prefix, i)
			body := io.MultiReader(strings.NewReader(head), strings.NewReader(fields), strings.NewReader("}"))
			f.sendFrom(ctx, t, submit+"?wait=10m", body, len(head)+len(fields)+1).mustSucceed(t)
		})
	}
	for i := 0; i < count && f.Dispatchers[0].Running(); i++ {
		id := fmt.Sprintf("%s-%d", prefix, i)
		f.Eventually(id+" is accepted", func() bool { return t.Failed() || f.Ledger.Exists(t.Context(), "sandq:job:default:"+id).Val() == 1 })
	}
	meanwhile()
	for i := 0; i < count && f.Dispatchers[0].Running(); i++ {
		f.send(t, fmt.Sprintf("POST /v1/jobs/%s-%d/cancel", prefix, i), "").mustSucceed(t)
	}
	if t.Failed() {
		giveUp() // a job that came after its cancel would wait to the end
	}
	waiters.Wait()
}

func (f capped) testRequestsAtOnce(t *testing.T) {
	f.waitAll(t, maxRequests, "", func() {
		r := f.send(t, "GET /v1/jobs", "")
		mustState(t, &r.Error, maxRequests)
		if r.status != http.StatusTooManyRequests || !r.Retryable {
			t.Errorf("got %d: %s", r.status, r.body)
		}
		mustState(t, new(f.send(t, "DELETE /v1/sessions/a/files?path=a", "").Error), maxRequests)
		f.send(t, "GET /readyz", "").mustSucceed(t)
	})
	f.send(t, "GET /v1/jobs", "").mustSucceed(t)
}

// Together they are as large as the cap.
func (f capped) testLargeWaits(t *testing.T) {
	f.waitAll(t, 50, `,"stdin":"`+text(31*mib)+`"`, func() {})
}

// Each of these is short as text, and tens of times as large once it is decoded.
func (f capped) testDenseBodies(t *testing.T) {
	var senders sync.WaitGroup
	for body, count := range map[string]int{
		job(`"cases":[%s]`, items(80_000, "{}")):                                          40,
		job(`"command":"c","args":{%s}`, items(490, `"#":[`+items(1000, `{"a":[]}`)+"]")): 10,
	} {
		for range count {
			senders.Go(func() {
				if r := f.send(t, submit, body); r.status != http.StatusBadRequest {
					t.Errorf("got %d: %.300s", r.status, r.body)
				}
			})
		}
	}
	senders.Wait()
}

func (f capped) testSessionJobs(t *testing.T) {
	id := f.session(t, api.SessionRequest{})
	request := f.Job("sleep 1h")
	request.ID, request.Session = "", id
	body, err := json.Marshal(request)
	testenv.Must(t, err)
	for range 256 {
		f.send(t, submit, string(body)).mustSucceed(t)
	}
	mustState(t, new(f.send(t, submit, string(body)).Error), 256)
}

func (f capped) testOutputs(t *testing.T) {
	request := api.JobRequest{Argv: []string{"absent"}, Files: map[string]api.File{}, Outputs: []string{"*"}}
	for i := range 1001 {
		request.Files[fmt.Sprint(i)] = api.File{Text: new("")}
	}
	job, err := f.Client.Run(t.Context(), request)
	testenv.Must(t, err)
	if job.Outputs["*"].Error == nil || len(job.Outputs) != 1001 {
		t.Fatalf("got %d outputs, and %v", len(job.Outputs), job.Error)
	}
	mustState(t, job.Outputs["*"].Error, 1000)
}

// Each row gets a copy of its snapshot's variables.
func (f capped) testRowsFromSnapshot(t *testing.T) {
	env := map[string]string{}
	for i := range 30_000 {
		env[fmt.Sprint("A", i)] = ""
	}
	snapshot, err := f.Client.SnapshotSession(t.Context(), f.session(t, api.SessionRequest{Env: env}))
	testenv.Must(t, err)
	r := f.send(t, "POST /v1/batches/check", `{"rows":[`+items(1000, `{"line":#,"job":{"argv":["a"],"snapshot":"`+snapshot.ID+`"}}`)+"]}")
	var found api.BatchProblems
	if err := json.NewDecoder(strings.NewReader(r.body)).Decode(&found); err != nil || len(found.Problems) != 1000 {
		t.Fatalf("got %d: %.300s", r.status, r.body)
	}
	mustState(t, found.Problems[0].Error, 16<<10)
}
