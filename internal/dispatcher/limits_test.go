package dispatcher

import (
	"encoding/json"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

func TestUploadsAndJobsLeaveATenthOfTheBlobStream(t *testing.T) {
	g := gate{blobs: results.Level{Used: 500, Limit: 1000}}
	if g.admitBlob(401) == nil || g.admitBlob(400) != nil || g.admitBlob(1) == nil || g.admit("", 1) != nil {
		t.Errorf("the uploads left %+v", g.blobs)
	}
	if g.blobs.Used++; g.admit("", 1) == nil {
		t.Error("a job was admitted above the limit")
	}
}

func TestOutputOutlastsTheOldestBatchUpToSevenRetentions(t *testing.T) {
	const hour = time.Hour
	cfg := Config{Retention: 24 * hour}
	for batch, want := range map[time.Duration]time.Duration{0: 25 * hour, hour: 25 * hour, 47 * hour: 54 * hour, 1000 * hour: 168 * hour} {
		if got := cfg.outputAge(batch); got != want {
			t.Errorf("with a batch of %s, output is kept for %s, want %s", batch, got, want)
		}
	}
}

func TestUnclearSubmitWithoutAnIDNamesItInsteadOfInvitingARetry(t *testing.T) {
	ref := queue.Ref{ID: "generated"}
	if e := unclear(ref, api.NewError(api.CodeUnavailable, "").RetryAfter(time.Second)); e.Retryable || e.Details != (api.Details{ID: ref.ID}) {
		t.Errorf("got %+v", e)
	}
	if e := unclear(ref, api.NewError(api.CodeStorageFull, "")); !e.Retryable {
		t.Errorf("a clear refusal became %+v", e)
	}
}

func TestProgramsResultMayRepeatANameInAReply(t *testing.T) {
	const result = `{"1":"a","1":"b"}`
	reply := httptest.NewRecorder()
	writeJSON(reply, 200, api.Evaluation{Result: json.RawMessage(result)})
	var read api.Evaluation
	if err := json.Unmarshal(reply.Body.Bytes(), &read); err != nil || string(read.Result) != result {
		t.Errorf("got %s (%v)", reply.Body, err)
	}
}

func TestBodyThatTricklesPastItsDeadlineIsRefused(t *testing.T) {
	if _, err := (hurried{strings.NewReader("x"), time.Now().Add(-time.Second)}).Read(make([]byte, 1)); err == nil {
		t.Error("it was read")
	}
}
