package batchrun

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/jsonl"
)

var errForeignLine = errors.New("a line is not a result of this batch")

// resultLog is a file that takes results as they finish. Only an index is in
// memory, by which they are put in the order of the input.
type resultLog struct {
	file *os.File
	size int64
	// latest has the last result of each line.
	latest map[int64]loggedResult
	scorer Scorer
	// unsorted says that the file is out of order, or has a result that was replaced.
	unsorted bool
	lastLine int64
}

type loggedResult struct {
	offset, size int64
	id           string
	status       api.Status
	hasVerdict   bool
	truncated    bool
}

func newResultLog(file *os.File, scoreBy string) *resultLog {
	return &resultLog{file: file, latest: map[int64]loggedResult{}, scorer: Scorer{By: scoreBy}}
}

// openResultLog indexes the results in a file, and drops a last line that was cut short.
func openResultLog(path, batch, scoreBy string) (*resultLog, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	log := newResultLog(file, scoreBy)
	if err := log.scan(batch); err != nil {
		_ = file.Close()
		return nil, err
	}
	return log, nil
}

func (l *resultLog) scan(batch string) error {
	text := bufio.NewReader(l.file)
	for {
		line, err := text.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			if !startsLikeResult(line) {
				return errForeignLine
			}
			return l.file.Truncate(l.size)
		}
		if err != nil {
			return err
		}
		var job api.JobInfo
		if json.Unmarshal(line, &job) != nil || job.Batch != batch || !job.Status.Final() {
			return errForeignLine
		}
		l.index(&job, len(line))
	}
}

// startsLikeResult reports whether text could be a result that was cut short, at any byte.
func startsLikeResult(text []byte) bool {
	start := []byte(`{"id":"`)
	return bytes.HasPrefix(text, start) || bytes.HasPrefix(start, text)
}

// add appends a result, unless the log has it already.
func (l *resultLog) add(job *api.Job) error {
	if l.latest[job.Line].id == job.ID {
		return nil
	}
	line, err := jsonl.Marshal(job)
	if err != nil {
		return err
	}
	if _, err := l.file.WriteAt(line, l.size); err != nil {
		return err
	}
	l.index(&job.JobInfo, len(line))
	return nil
}

func (l *resultLog) index(job *api.JobInfo, size int) {
	l.latest[job.Line] = loggedResult{
		offset: l.size, size: int64(size), id: job.ID, status: job.Status,
		hasVerdict: job.HasVerdict(), truncated: job.StdoutTruncated || job.StderrTruncated,
	}
	l.scorer.Add(job)
	l.size += int64(size)
	if job.Line <= l.lastLine {
		l.unsorted = true
	}
	l.lastLine = job.Line
}

// matches reports whether the log has as many results of each status as a finished batch counts.
func (l *resultLog) matches(batch *api.Batch) bool {
	counts := map[api.Status]int64{}
	for _, result := range l.latest {
		counts[result.status]++
	}
	return !slices.ContainsFunc(api.Statuses(), func(s api.Status) bool { return counts[s] != batch.Counts[s] })
}

// copyTo writes the results of these lines.
func (l *resultLog) copyTo(w io.Writer, lines []int64) error {
	buffered := bufio.NewWriterSize(struct{ io.Writer }{w}, 64<<10) // without ReadFrom, which would skip the buffer
	for _, line := range lines {
		if result, ok := l.latest[line]; ok {
			if _, err := io.CopyN(buffered, io.NewSectionReader(l.file, result.offset, result.size), result.size); err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}

// sortInto leaves one result for each line at path, in order, whole or not at all.
// The log takes no result after it.
func (l *resultLog) sortInto(path string) error {
	// A file that was deleted or replaced during the run is written again.
	if !l.unsorted && hostfs.IsAt(l.file, path) {
		return l.file.Sync()
	}
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	// The name is fixed, so the next run clears away what a killed one left.
	name := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".sorting")
	_ = os.Remove(name)
	sorted, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(name)
	lines := slices.Sorted(maps.Keys(l.latest))
	if err := errors.Join(l.copyTo(sorted, lines), sorted.Chmod(info.Mode().Perm()), sorted.Sync(), sorted.Close()); err != nil {
		return fmt.Errorf("put %s in order: %w", path, err)
	}
	return os.Rename(name, path)
}
