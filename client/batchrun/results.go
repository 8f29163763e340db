package batchrun

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/jsonl"
)

// ReadResults yields the jobs of a file of results, without their stdout and stderr. It takes the same
// forms of file as Open. A job that is in no batch gets its place in the file as its line.
// An error is the last thing that it yields.
func ReadResults(file io.Reader) iter.Seq2[*api.JobInfo, error] {
	return func(yield func(*api.JobInfo, error) bool) {
		for row, err := range jsonl.Rows(file) {
			job := new(api.JobInfo)
			if err == nil {
				err = readResult(row, job)
			}
			if !yield(job, err) || err != nil {
				return
			}
		}
	}
}

func readResult(row jsonl.Row, job *api.JobInfo) error {
	if err := json.Unmarshal(row.JSON, job); err != nil {
		return fmt.Errorf("line %d is not a job's result: %w. To get the file as it was written, repeat its \"sandq batch run\"", row.TextLine, err)
	}
	if job.Status == "" {
		return fmt.Errorf("line %d has no status, so it is not a job's result. Give the file that \"sandq batch run\" wrote", row.TextLine)
	}
	if job.Line == 0 {
		job.Line = row.Line
	}
	return nil
}

// Incomplete reports whether a file of results that has this many rows is known to lack some: its run
// has not seen the batch to the end, or lines have been cut from it. That needs the file OUT.sandq.
func Incomplete(resultsPath string, rows int) bool {
	earlier, err := readState(resultsPath)
	return err == nil && (!earlier.Done || int64(rows) < earlier.Rows)
}

// SourceOf returns a name for the jobs that a file of results is for, which a rerun of them has too.
// It is empty if there is no file OUT.sandq that says.
func SourceOf(resultsPath string) string {
	earlier, _ := readState(resultsPath)
	return earlier.Source
}

// readState reads the state of a file of results, without its lock.
func readState(resultsPath string) (earlier state, _ error) {
	path, err := resolveFile(resultsPath)
	if err != nil {
		return earlier, err
	}
	file, err := os.Open(path + stateSuffix)
	if err != nil {
		return earlier, err
	}
	defer file.Close()
	err = json.NewDecoder(file).Decode(&earlier)
	return earlier, err
}
