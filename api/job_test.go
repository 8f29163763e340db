package api_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sandq/sandq/api"
)

func TestStatusesAreFinalAndVerdictsAsTheContractSays(t *testing.T) {
	waiting := slices.DeleteFunc(api.Statuses(), api.Status.Final)
	verdicts := slices.DeleteFunc(api.Statuses(), func(s api.Status) bool { return !s.Verdict() })
	if !slices.Equal(waiting, []api.Status{"queued", "running"}) || !slices.Equal(verdicts, []api.Status{"succeeded", "failed", "timed_out", "out_of_memory"}) {
		t.Fatalf("not final: %v; verdicts: %v", waiting, verdicts)
	}
}

func throughJSON[T any](t *testing.T, sent T) (got T) {
	t.Helper()
	data, err := json.Marshal(sent)
	if err == nil {
		err = json.Unmarshal(data, &got)
	}
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestOutputSurvivesJSONWithBase64OnlyWhereNeeded(t *testing.T) {
	for raw, text := range map[string]string{"": "", "é\x00\r\n": "é\x00\r\n", "a\xff\x00b": "a\ufffd\x00b"} {
		var job api.Job
		job.SetOutput([]byte(raw), []byte("e"+raw))
		job = throughJSON(t, job)
		if job.Stdout != text || string(job.RawStdout()) != raw || string(job.RawStderr()) != "e"+raw || (job.StdoutBase64 == nil) != (raw == text) {
			t.Errorf("%q: got %+v", raw, job)
		}
		var event api.OutputEvent
		event.SetData([]byte(raw))
		if event = throughJSON(t, event); event.Data != text || string(event.Raw()) != raw {
			t.Errorf("%q: got %+v", raw, event)
		}
	}
}

func TestEmptyScriptAndEmptyFilesSurviveJSON(t *testing.T) {
	req := throughJSON(t, api.JobRequest{Shell: new(""), Files: map[string]api.File{"a": {Text: new("")}, "b": {Base64: []byte{}}}})
	if err := req.Validate(); err != nil {
		t.Fatal(err)
	}
}

func TestSubjectsAreThoseOfTheContract(t *testing.T) {
	got := []string{api.ResultSubject("t", "", "j"), api.ResultSubject("t", "b", "j"), api.OutputSubject("t", "j")}
	if !slices.Equal(got, []string{"sandq.t.result._.j", "sandq.t.result.b.j", "sandq.t.output.j"}) {
		t.Fatalf("got %v", got)
	}
}
