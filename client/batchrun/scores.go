package batchrun

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// ByName is the grouping in which rows with the same name are samples of one problem.
const ByName = "name"

// labelPrefix starts the grouping by a label, as in "label:task".
const labelPrefix = "label:"

// ValidGrouping reports whether by is ByName, or "label:" and a label's key.
func ValidGrouping(by string) bool {
	return by == ByName || strings.HasPrefix(by, labelPrefix) && by != labelPrefix
}

// Scorer counts final jobs. A job replaces any earlier one with its source and line.
type Scorer struct {
	// By says which rows are samples of one problem: see ValidGrouping. The default is ByName.
	// A row without that name or label is a problem of its own.
	By string
	// Source names the file of jobs that the next results are for. Set it if there are several.
	Source string
	rows   map[rowKey]scoredRow
}

type rowKey struct {
	source string
	line   int64
}

type scoredRow struct {
	problem string
	status  api.Status
	verdict api.Verdict
	// scored is false if nothing is known of the program.
	scored, passed bool
	score          float64
}

// Add counts a job. One without cases or tests passes if it has succeeded.
func (s *Scorer) Add(job *api.JobInfo) {
	row := scoredRow{problem: job.Name, status: job.Status, scored: job.HasVerdict(), passed: job.Status == api.StatusSucceeded}
	if key, byLabel := strings.CutPrefix(s.By, labelPrefix); byLabel {
		row.problem = job.Labels[key]
	}
	if job.HasVerdict() {
		row.verdict = job.Verdict
	}
	switch {
	case job.Score != nil:
		row.score = *job.Score
	case job.Verdict != "": // a checker has failed
		row.scored = false
	case row.passed:
		row.score = 1
	}
	if s.rows == nil {
		s.rows = map[rowKey]scoredRow{}
	}
	s.rows[rowKey{s.Source, job.Line}] = row
}

// Scores are the counts of a set of results.
type Scores struct {
	Rows     int
	Statuses map[api.Status]int64
	// Verdicts counts the rows that have cases or tests.
	Verdicts map[api.Verdict]int64
	// Unscored are the lines of rows that say nothing of their programs: sandq failed to run them or lost their output, they
	// were canceled, or their checkers failed. While there is one, there is no score.
	Unscored []int64
	// Problems counts the groups of samples, and FewestSamples the rows of the smallest.
	// Ungrouped counts the rows that lack the name or the label.
	Problems, FewestSamples, Ungrouped int

	problems []problem
	points   float64
}

type problem struct{ samples, passed int }

// Scores returns the counts so far.
func (s *Scorer) Scores() *Scores {
	scores := &Scores{Rows: len(s.rows), Statuses: map[api.Status]int64{}, Verdicts: map[api.Verdict]int64{}}
	places := map[string]int{}
	byLine := func(a, b rowKey) int { return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.source, b.source)) }
	for _, key := range slices.SortedFunc(maps.Keys(s.rows), byLine) {
		row := s.rows[key]
		scores.Statuses[row.status]++
		if row.verdict != "" {
			scores.Verdicts[row.verdict]++
		}
		if !row.scored {
			scores.Unscored = append(scores.Unscored, key.line)
		}
		place, known := places[row.problem]
		if row.problem == "" {
			known = false
			scores.Ungrouped++
		}
		if !known {
			place = len(scores.problems)
			places[row.problem] = place
			scores.problems = append(scores.problems, problem{})
		}
		scores.problems[place].samples++
		if row.passed {
			scores.problems[place].passed++
		}
		scores.points += row.score
	}
	scores.Problems, scores.FewestSamples = len(scores.problems), len(s.rows)
	for _, p := range scores.problems {
		scores.FewestSamples = min(scores.FewestSamples, p.samples)
	}
	return scores
}

// PassAt returns the chance that k samples of a problem, drawn without replacement, include one that passes, as the
// mean over all problems. It is not known while a row is unscored, or if some problem has fewer than k samples.
func (s *Scores) PassAt(k int) (chance float64, known bool) {
	if len(s.Unscored) > 0 || k < 1 || k > s.FewestSamples {
		return 0, false
	}
	for _, p := range s.problems {
		allFail := 1.0
		for drawn := range k {
			allFail *= float64(max(p.samples-p.passed-drawn, 0)) / float64(p.samples-drawn)
		}
		chance += 1 - allFail
	}
	return chance / float64(len(s.problems)), true
}

// Mean returns the mean of the rows' scores. It is not known while a row is unscored.
func (s *Scores) Mean() (mean float64, known bool) {
	if len(s.Unscored) > 0 || s.Rows == 0 {
		return 0, false
	}
	return s.points / float64(s.Rows), true
}
