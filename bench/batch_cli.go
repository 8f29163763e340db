//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/retry"
)

// batchRun is a "sandq batch run" on a stack that has no other batch.
type batchRun struct {
	stack *stack
	began time.Time
	done  chan struct{}
	// These are set once done is closed.
	took   time.Duration
	peakMB float64
	err    error
}

func (b *bench) sandq(ctx context.Context, s *stack, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.program("sandq"), args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

func writeRows(path string, n int, row func(line int) api.JobRequest) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	for line, rows := 1, json.NewEncoder(w); line <= n && err == nil; line++ {
		err = rows.Encode(row(line))
	}
	return errors.Join(err, w.Flush(), file.Close())
}

func (b *bench) startBatch(ctx context.Context, s *stack, n int, row func(line int) api.JobRequest) (*batchRun, error) {
	if err := writeRows(s.path("jobs.jsonl"), n, row); err != nil {
		return nil, err
	}
	log, err := os.Create(s.path("sandq.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	ctx, stop := context.WithCancel(ctx)
	cmd := b.sandq(ctx, s, "batch", "run", "jobs.jsonl", "-o", "results.jsonl")
	cmd.Stderr = log
	r := &batchRun{stack: s, began: time.Now(), done: make(chan struct{})}
	if err := cmd.Start(); err != nil {
		stop()
		return nil, err
	}
	go func() {
		defer close(r.done)
		// A child's rusage would count this process's memory too, so it is watched until it ends.
		for ; ; time.Sleep(20 * time.Millisecond) {
			peak, err := peakMB(cmd.Process.Pid)
			if err != nil {
				break
			}
			r.peakMB = peak
		}
		if err := cmd.Wait(); err != nil {
			r.err = fmt.Errorf("sandq batch run: %w: %s", err, hostfs.Tail(log.Name()))
		}
		r.took = time.Since(r.began)
	}()
	b.onEnd(func() error { stop(); <-r.done; return nil })
	return r, nil
}

// accepted returns the batch once the dispatcher has all its rows, and how long that took.
func (r *batchRun) accepted(ctx context.Context) (*api.Batch, time.Duration, error) {
	for ended := false; ; {
		select {
		case <-r.done:
			ended = true
		default:
		}
		page, err := r.stack.ListBatches(ctx, client.BatchListOptions{})
		switch {
		case err != nil:
			return nil, 0, err
		case len(page.Batches) > 0 && page.Batches[0].State != api.BatchOpen:
			return &page.Batches[0], time.Since(r.began), nil
		case ended:
			return nil, 0, errors.Join(errors.New("the batch was never closed"), r.err)
		case !retry.Sleep(ctx, 50*time.Millisecond):
			return nil, 0, ctx.Err()
		}
	}
}

// count returns how many results are in their own line of the output, and right.
func (r *batchRun) count(right func(*api.Job) bool) (n int, err error) {
	file, err := os.Open(r.stack.path("results.jsonl"))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for line, results := int64(1), json.NewDecoder(file); results.More(); line++ {
		var job api.Job
		if err := results.Decode(&job); err != nil {
			return 0, err
		}
		if job.Line == line && right(&job) {
			n++
		}
	}
	return n, nil
}
