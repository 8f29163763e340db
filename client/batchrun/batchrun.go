// Package batchrun runs a file of jobs as one batch, and writes the results in
// the order of the file. It is the engine of "sandq batch run", and needs Unix.
//
// A run that was interrupted, or whose process was killed, resumes when the same
// jobs are run again with the same options. No row runs twice: the batch's id
// derives from its rows, and a file beside the results, OUT.sandq, records the
// batch that they belong to. The command and this package resume each other's runs.
package batchrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// Options say where results go, and how rows are run. Set one of Out and Stream.
type Options struct {
	// Out is the path of the file for the results, one final job to a line.
	// A file there that has other content is renamed, never overwritten.
	Out string
	// Stream takes the results in place of a file. No state is kept on disk, so a
	// resumed run writes all results again, and one with Fresh cannot be resumed.
	Stream io.Writer

	// Name is what errors call the input, such as its path.
	Name string
	// BatchName, Labels and RetentionS are given to a new batch. They are no part of its id.
	BatchName  string
	Labels     map[string]string
	RetentionS float64
	// DeleteSaved deletes each row's output from the fleet once it is in Out, so that a batch may print
	// more than the fleet can store. It spares a row with output files, as Out only names those.
	DeleteSaved bool
	// Defaults apply to the rows that do not say otherwise.
	Defaults api.BatchDefaults
	// Fresh starts a new batch, even if these rows have run before. If Out records
	// an unfinished batch of these rows that Fresh began, that one is resumed.
	Fresh bool
	// SkipInvalid runs the valid rows of an input that has invalid ones.
	SkipInvalid bool
	// Retries is how many retries the batch may have in all. Each gives a new job to
	// the rows that [client.Client.RetryBatch] names. A lost row may have run already.
	Retries int
	// Rerun, if set, runs only some rows.
	Rerun *Rerun
	// ScoreBy is the By of the summary's [Scorer].
	ScoreBy string
	// OnEvent, if set, hears how the run goes, on the goroutine that called Open or Run.
	OnEvent func(Event)
}

// Runner holds an input that has been read, and the lock on its results.
type Runner struct {
	options Options
	input   *input
	output  output
	state   *stateFile
	used    bool
}

// Open locks the file of results, and reads the jobs to their end. They may be
// JSON Lines or one JSON array, gzipped or not. Open makes no request, and the
// caller must close the runner.
func Open(jobs io.Reader, options Options) (*Runner, error) {
	if (options.Out == "") == (options.Stream == nil) {
		return nil, errors.New("batchrun: set exactly one of Out and Stream")
	}
	if options.DeleteSaved && options.Stream != nil {
		return nil, errors.New("output can be deleted as it is saved only if the results go to a file, since nothing shows that a pipe's reader has kept them")
	}
	if options.OnEvent == nil {
		options.OnEvent = func(Event) {}
	}
	chosen, err := applyRerun(&options)
	if err != nil {
		return nil, err
	}
	output, state, err := openOutput(options)
	if err != nil {
		return nil, err
	}
	input, err := readInput(cmp.Or(options.Name, "the input"), jobs, options.Defaults, chosen, options.OnEvent)
	if err != nil {
		state.close()
		return nil, err
	}
	return &Runner{options: options, input: input, output: output, state: state}, nil
}

// applyRerun gives a rerun the earlier run's defaults, and returns its rows. It returns nil for any other run.
func applyRerun(options *Options) (*choice, error) {
	if options.Rerun == nil {
		return nil, nil
	}
	earlier, earlierErr := os.Stat(options.Rerun.Results)
	if out, err := os.Stat(options.Out); err == nil && earlierErr == nil && os.SameFile(out, earlier) {
		return nil, fmt.Errorf("%s has the earlier results, which must stay. Write the new ones to another file", options.Out)
	}
	chosen, err := options.Rerun.choose()
	if err != nil {
		return nil, err
	}
	env := options.Defaults.Env
	options.Defaults = chosen.earlier.Defaults
	options.Defaults.Env = env
	return chosen, nil
}

// Close frees the lock and the copy of the input. It does not cancel the batch.
func (r *Runner) Close() {
	_ = r.input.spool.Close()
	r.state.close()
}

// Run checks every row, submits the rows, and writes results until the batch has
// finished. It may be called once. If ctx ends, the batch's jobs run on.
//
// A row that fails or has no verdict is no error: see the summary. With an error,
// the summary says how far the run came, and is nil if the run queued nothing.
func (r *Runner) Run(ctx context.Context, c *client.Client) (*Summary, error) {
	if r.used {
		return nil, errors.New("batchrun: Run was called twice; call Open again to resume")
	}
	r.used = true

	// Every step is safe to repeat, so to resume is to run again, without the
	// steps that the batch shows to be done.
	submitter := &submitter{client: c, input: r.input, options: r.options}
	batch, err := submitter.findOrCreate(ctx, r.state.state)
	if err != nil {
		return nil, err
	}
	log, err := r.output.openLog(batch, r.input, r.options.ScoreBy)
	if err != nil {
		return nil, err
	}
	defer log.file.Close()
	r.state.Source, r.state.Defaults = r.input.source, r.options.Defaults
	r.state.Defaults.Env = nil // it may have secrets

	collector := &collector{
		client: c, batch: batch, log: log, output: r.output, state: r.state,
		retries: r.options.Retries, deleteSaved: r.options.DeleteSaved, notify: r.options.OnEvent,
	}
	err = submitter.submit(ctx, batch)
	if err == nil {
		err = collector.collect(ctx)
	}
	err = errors.Join(err, r.output.finish(log))
	if err == nil {
		r.state.Done, r.state.Rows = true, int64(len(log.latest))
	}
	err = errors.Join(err, r.state.save())
	return summarize(collector.batch, r.input, log), err
}
