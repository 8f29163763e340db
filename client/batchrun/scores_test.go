package batchrun

import (
	"math"
	"slices"
	"testing"

	"github.com/sandq/sandq/api"
)

func TestPassAtKIsTheChanceThatADrawHasAPass(t *testing.T) {
	var scorer Scorer
	for i, passed := range []bool{true, false, false, false, true, true} {
		job := &api.JobInfo{Line: int64(i + 1), Name: map[bool]string{true: "a", false: "b"}[i < 4], Status: api.StatusFailed}
		if passed {
			job.Status = api.StatusSucceeded
		}
		scorer.Add(job)
	}
	for k, want := range map[int]float64{1: (1.0/4 + 1) / 2, 2: (1 - 3.0/6 + 1) / 2} {
		if got, known := scorer.Scores().PassAt(k); !known || math.Abs(got-want) > 1e-12 {
			t.Errorf("pass@%d is %v, and known is %v", k, got, known)
		}
	}
	if _, known := scorer.Scores().PassAt(3); known {
		t.Error("pass@3 is known from two samples")
	}
}

func TestThereIsNoScoreWhileARowSaysNothingOfItsProgram(t *testing.T) {
	for _, job := range []api.JobInfo{
		{Status: api.StatusLost}, {Status: api.StatusCanceled}, {Status: api.StatusSucceeded, OutputLost: true},
		{Status: api.StatusFailed, Verdict: api.VerdictCheckerError},
		{Status: api.StatusFailed, Verdict: api.VerdictWrongAnswer}, // a later case's checker failed
	} {
		var scorer Scorer
		job.Line = 7
		scorer.Add(&job)
		_, known := scorer.Scores().PassAt(1)
		if _, meanKnown := scorer.Scores().Mean(); known || meanKnown || !slices.Equal(scorer.Scores().Unscored, []int64{7}) {
			t.Errorf("%+v is scored", job)
		}
		scorer.Add(&api.JobInfo{Line: 7, Status: api.StatusFailed, Verdict: api.VerdictWrongAnswer, Score: new(0.5)})
		if mean, known := scorer.Scores().Mean(); !known || mean != 0.5 {
			t.Errorf("after a retry the mean is %v, and known is %v", mean, known)
		}
	}
}
