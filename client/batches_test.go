package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
)

var openBatch = text(asJSON(api.Batch{ID: "b", State: api.BatchOpen}))

func rowsOf(n int, job func(line int) api.JobRequest) iter.Seq2[api.BatchRow, error] {
	return func(yield func(api.BatchRow, error) bool) {
		for line := 1; line <= n; line++ {
			if !yield(api.BatchRow{Line: int64(line), Job: job(line)}, nil) {
				return
			}
		}
	}
}

// keepRows adds the rows of each request to chunks.
func keepRows(t *testing.T, chunks *[][]api.BatchRow) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		var body api.BatchRows
		equal(t, "decoding", json.NewDecoder(r.Body).Decode(&body), nil)
		*chunks = append(*chunks, body.Rows)
	}
}

func spans(chunks [][]api.BatchRow) (text string) {
	for _, rows := range chunks {
		text += fmt.Sprintf("%d-%d ", rows[0].Line, rows[len(rows)-1].Line)
	}
	return text
}

func TestAppendSplitsByCountAndSizeAndResendsOnlyTheLostChunk(t *testing.T) {
	var chunks [][]api.BatchRow
	keep := keepRows(t, &chunks)
	serve(t, Config{}, steps(then(keep, openBatch), then(keep, drop), then(keep, openBatch)), func(t *testing.T, s *server) {
		must(t, s.AppendBatch(t.Context(), "b", rowsOf(1004, func(line int) api.JobRequest {
			if line == 1003 {
				return api.JobRequest{Argv: []string{"cat"}, Stdin: strings.Repeat("x", chunkBytes)}
			}
			return api.JobRequest{Argv: []string{"true"}}
		})))
		equal(t, "chunks", spans(chunks), "1-1000 1001-1002 1001-1002 1003-1003 1004-1004 ")
	})
}

func TestTheInputsOfALargeRowGoAsBlobs(t *testing.T) {
	big, small := strings.Repeat("x", maxInlineRow/2), "small"
	digest := api.Digest([]byte(big))
	job := api.JobRequest{
		Argv:  []string{"cat"},
		Files: map[string]api.File{"big": {Text: &big, Mode: "0755"}, "small": {Text: &small}},
		Cases: []api.Case{{Stdin: big, Expected: &small}, {Expected: &big}},
	}
	var chunks [][]api.BatchRow
	upload := func(_ http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		equal(t, "uploaded", api.Digest(data), digest)
	}
	serve(t, Config{}, steps(status(404), upload, status(200), status(200), then(keepRows(t, &chunks), openBatch)), func(t *testing.T, s *server) {
		must(t, s.AppendBatch(t.Context(), "b", rowsOf(1, func(int) api.JobRequest { return job })))
		equal(t, "sent", asJSON(chunks[0][0].Job), asJSON(api.JobRequest{
			Argv:  job.Argv,
			Files: map[string]api.File{"big": {Blob: digest, Mode: "0755"}, "small": {Text: &small}},
			Cases: []api.Case{{StdinBlob: digest, Expected: &small}, {ExpectedBlob: digest}},
		}))
		equal(t, "the caller's job is whole", job.Files["big"].Text != nil && job.Cases[0].Stdin == big, true)
	})
}

func TestCheckReportsBothItsOwnProblemsAndTheDispatchersInOrder(t *testing.T) {
	var chunks [][]api.BatchRow
	keep := keepRows(t, &chunks)
	problem := text(asJSON(api.BatchProblems{Problems: []api.BatchProblem{{Line: 1, Error: api.Invalid("template", "is unknown")}}}))
	rows := rowsOf(3, func(line int) api.JobRequest {
		return api.JobRequest{Argv: []string{"echo", map[int]string{2: "\xff"}[line]}}
	})
	serve(t, Config{}, steps(then(keep, problem), then(keep, text("{}")), then(keep, openBatch)), func(t *testing.T, s *server) {
		found := ""
		must(t, s.CheckBatch(t.Context(), api.BatchDefaults{}, rows, func(p api.BatchProblem) error {
			found += fmt.Sprintf("%d:%s ", p.Line, p.Error.Details.Field)
			return nil
		}))
		equal(t, "problems", found, "1:template 2:argv ")
		equal(t, "chunks", spans(chunks), "1-1 3-3 ")

		refusal := wantCode(t, s.AppendBatch(t.Context(), "b", rows), api.CodeInvalidRequest)
		equal(t, "names its line", strings.HasPrefix(refusal.Message, "line 2: argv"), true)
		own := errors.New("own")
		equal(t, "the rows' error", s.AppendBatch(t.Context(), "b", func(yield func(api.BatchRow, error) bool) { yield(api.BatchRow{}, own) }), own)
	})
}

func TestResultsResumeFromTheirCursorAfterARestart(t *testing.T) {
	page := func(next string, done bool, lines ...int64) http.HandlerFunc {
		results := api.BatchResults{Next: next, Done: done, Batch: api.Batch{State: api.BatchClosed}}
		for _, line := range lines {
			results.Jobs = append(results.Jobs, api.Job{JobInfo: api.JobInfo{Line: line}})
		}
		return text(asJSON(results))
	}
	serve(t, Config{}, steps(page("a", false, 2, 1), then(text(`{"jobs":[{"line":3}`), drop), page("a", false), page("b", true, 3)), func(t *testing.T, s *server) {
		var lines []int64
		for job, err := range s.BatchResults(t.Context(), "b", ResultOptions{}) {
			must(t, err)
			if lines = append(lines, job.Line); len(lines) == 1 {
				s.Close()
				s.down.Store(true)
				time.AfterFunc(time.Minute, func() { s.down.Store(false) })
			}
		}
		equal(t, "lines", fmt.Sprint(lines), "[2 1 3]")
		equal(t, "requests", strings.ReplaceAll(strings.Join(s.seen(), " "), "GET /v1/batches/b/results", "."), ". .?cursor=a .?cursor=a .?cursor=a&wait=30s")
	})
}

func TestACreateThatIsResentKeepsItsID(t *testing.T) {
	ids := map[string]int{}
	keep := func(_ http.ResponseWriter, r *http.Request) {
		var body api.BatchRequest
		equal(t, "decoding", json.NewDecoder(r.Body).Decode(&body), nil)
		ids[body.ID]++
	}
	serve(t, Config{}, steps(then(keep, drop), then(keep, openBatch)), func(t *testing.T, s *server) {
		_, err := s.CreateBatch(t.Context(), api.BatchRequest{})
		must(t, err)
		equal(t, "one id, not empty", len(ids) == 1 && ids[""] == 0, true)
	})
}
