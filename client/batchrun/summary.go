package batchrun

import "github.com/sandq/sandq/api"

// Summary says what became of an input's rows. Its lists hold their lines, in order.
type Summary struct {
	// Batch is the batch as the run last saw it.
	Batch *api.Batch
	// Rows counts the input's rows, and Results those whose result was fetched.
	Rows, Results int
	// Verdicts counts by status the rows that have a verdict, good or bad.
	Verdicts map[api.Status]int64
	// Unfinished are the rows that sandq failed to run to their end: their status is
	// lost, error or expired.
	Unfinished []int64
	// OutputLost are the rows that ran, but have no verdict as sandq lost some of their output.
	OutputLost []int64
	// Truncated are the rows that printed more than their limit.
	Truncated []int64
	// Missing are the rows without a result: they were skipped as invalid, or the
	// batch was canceled before they were submitted, or the run stopped early.
	Missing []int64
	// Scores counts the verdicts of the results that were fetched, and gives pass@k.
	Scores *Scores
}

// WithVerdict returns how many rows have a verdict. If all went well, that is Rows.
func (s *Summary) WithVerdict() int {
	total := 0
	for _, count := range s.Verdicts {
		total += int(count)
	}
	return total
}

func summarize(batch *api.Batch, in *input, log *resultLog) *Summary {
	s := &Summary{Batch: batch, Rows: len(in.rows), Results: len(log.latest), Verdicts: map[api.Status]int64{}, Scores: log.scorer.Scores()}
	for _, row := range in.rows {
		result, logged := log.latest[row.Line]
		switch {
		case !logged:
			s.Missing = append(s.Missing, row.Line)
		case result.hasVerdict:
			s.Verdicts[result.status]++
		case result.status.Verdict():
			s.OutputLost = append(s.OutputLost, row.Line)
		case result.status != api.StatusCanceled:
			s.Unfinished = append(s.Unfinished, row.Line)
		}
		if result.truncated {
			s.Truncated = append(s.Truncated, row.Line)
		}
	}
	return s
}
