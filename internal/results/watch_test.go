//go:build linux

package results_test

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/results"
)

func TestWatchHearsOnlyItsOwnResult(t *testing.T) {
	f := newFixture(t, usualStreams)
	watch := f.Watch("team", "row-job", false)
	defer watch.Close()
	must(t, f.Bus.Watches.Flush(t.Context()))
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, c := range []struct {
		kept               int64
		abridged, complete bool
	}{{3, false, true}, {4, false, false}, {3, true, false}} {
		for _, subject := range []string{api.ResultSubject("rival", "", "row-job"), api.ResultSubject("team", "", "row-job2"), api.ResultSubject("team", "b", "row-job")} {
			info := api.JobInfo{ResultSubject: subject, StdoutBytes: c.kept}
			must(t, f.PublishOutcome(t.Context(), results.Outcome{Info: info, Stdout: []byte("a\xffb"), Abridged: c.abridged, Traceparent: traceparent}))
		}
		got, trace, err := results.DecodeResult(<-watch.Result)
		must(t, err)
		if got.ResultSubject != "sandq.team.result.b.row-job" || string(got.Stdout) != "a\xffb" || got.OutputComplete != c.complete || trace != traceparent {
			t.Errorf("%+v: got %+v with trace %q", c, got, trace)
		}
	}
	if state := f.Stream(t, "SANDQ_RESULTS").CachedInfo().State; state.Msgs != 9 || state.NumSubjects != 2 {
		t.Errorf("stored %d results under %d subjects, want 9 under one for each tenant", state.Msgs, state.NumSubjects)
	}
}
