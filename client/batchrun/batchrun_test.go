//go:build linux

package batchrun_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/client/batchrun"
	"github.com/sandq/sandq/internal/testenv"
)

// uniqueRow returns a row that no other batch has, so that it resumes none.
func uniqueRow() string { return fmt.Sprintf(`{"name": %q, "argv": ["true"]}`+"\n", api.NewID()) }

func run(ctx context.Context, t *testing.T, jobs string, options batchrun.Options) (*batchrun.Summary, error) {
	t.Helper()
	c, err := client.FromEnv()
	testenv.Must(t, err)
	defer c.Close()
	runner, err := batchrun.Open(strings.NewReader(jobs), options)
	if err != nil {
		return nil, err
	}
	defer runner.Close()
	return runner.Run(ctx, c)
}

func TestInvalidRowsStopTheRunUnlessTheyAreSkipped(t *testing.T) {
	jobs := "nonsense\n" + uniqueRow() + `{"argv": ["true"], "template": "unknown"}`
	var results strings.Builder
	var invalid []int64
	options := batchrun.Options{Stream: &results, OnEvent: func(event batchrun.Event) {
		if row, ok := event.(batchrun.InvalidRow); ok {
			invalid = append(invalid, row.Line)
		}
	}}
	summary, err := run(t.Context(), t, jobs, options)
	if summary != nil || !errors.Is(err, batchrun.ErrInvalidRows) || !slices.Equal(invalid, []int64{1, 3}) {
		t.Fatalf("got %+v and %v, with the invalid lines %v", summary, err, invalid)
	}
	options.SkipInvalid = true
	summary, err = run(t.Context(), t, jobs, options)
	testenv.Must(t, err)
	if summary.WithVerdict() != 1 || !slices.Equal(summary.Missing, []int64{1, 3}) || strings.Count(results.String(), "\n") != 1 {
		t.Errorf("got %+v and %q", summary, &results)
	}
}

func TestAnInterruptedFreshRunResumesItsBatch(t *testing.T) {
	jobs := uniqueRow()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	options := batchrun.Options{Out: filepath.Join(t.TempDir(), "out"), Fresh: true, OnEvent: func(event batchrun.Event) {
		if progress, ok := event.(batchrun.Progress); ok && progress.Phase == batchrun.Running {
			interrupt()
		}
	}}
	first, err := run(ctx, t, jobs, options)
	if first == nil || !errors.Is(err, context.Canceled) {
		t.Fatalf("got %+v and %v", first, err)
	}
	second, err := run(t.Context(), t, jobs, options)
	testenv.Must(t, err)
	third, err := run(t.Context(), t, jobs, options)
	testenv.Must(t, err)
	if second.Batch.ID != first.Batch.ID || second.WithVerdict() != 1 || third.Batch.ID == first.Batch.ID {
		t.Errorf("the runs had the batches %s, %s and %s", first.Batch.ID, second.Batch.ID, third.Batch.ID)
	}
}

func TestRowsWhoseBatchIsGoneDoNotRunAgain(t *testing.T) {
	jobs, options := uniqueRow(), batchrun.Options{Out: filepath.Join(t.TempDir(), "out")}
	summary, err := run(t.Context(), t, jobs, options)
	testenv.Must(t, err)
	state, err := os.ReadFile(options.Out + ".sandq")
	testenv.Must(t, err)
	elsewhere := strings.Replace(string(state), `"batch":"`+summary.Batch.ID, `"batch":"elsewhere`, 1)
	testenv.Must(t, os.WriteFile(options.Out+".sandq", []byte(elsewhere), 0o600))
	summary, err = run(t.Context(), t, jobs, options)
	if summary != nil || !errors.Is(err, batchrun.ErrBatchGone) {
		t.Errorf("got %+v and %v", summary, err)
	}
}

func TestOpenRefusesAnOutThatItCannotOwn(t *testing.T) {
	dir := t.TempDir()
	holder, err := batchrun.Open(strings.NewReader(uniqueRow()), batchrun.Options{Out: dir + "/out"})
	testenv.Must(t, err)
	defer holder.Close()
	if _, err := run(t.Context(), t, uniqueRow(), batchrun.Options{Out: dir + "/out"}); !errors.Is(err, batchrun.ErrLocked) {
		t.Errorf("a second run got %v", err)
	}
	for out, want := range map[string]string{"": "exactly one of Out and Stream", dir: "not a regular file"} {
		if _, err := run(t.Context(), t, uniqueRow(), batchrun.Options{Out: out}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", out, err, want)
		}
	}
}
