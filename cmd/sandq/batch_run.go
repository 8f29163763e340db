package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/client/batchrun"
	"github.com/sandq/sandq/internal/hostfs"
)

// batchRunFlags are those that "batch run" and "batch rerun" share.
type batchRunFlags struct {
	options batchrun.Options
	env     []string
	scores  scoreFlags
}

func (f *batchRunFlags) register(cmd *cobra.Command) {
	flags, options := cmd.Flags(), &f.options
	flags.StringVarP(&options.Out, "out", "o", "", "write the results to the file `OUT`")
	flags.StringVar(&options.BatchName, "name", "", "give a new batch this `NAME`, which lists show")
	flags.BoolVar(&options.Fresh, "fresh", false, "start a new batch, even if these rows have run before")
	flags.IntVar(&options.Retries, "retries", 0, "run again the rows that sandq failed to run or to store the output of, until the batch has had `N` retries")
	flags.Var((*lifespan)(&options.RetentionS), "retention", "have the fleet delete each row's output and files this `TIME` after that row's end")
	flags.BoolVar(&options.DeleteSaved, "delete-saved", false, "delete each row's output from the fleet once it is in OUT, unless the row has output files")
	f.scores.register(cmd)
	registerEnv(cmd, &f.env)
}

func (f *batchRunFlags) check(cmd *cobra.Command) (err error) {
	options, defaults := &f.options, &f.options.Defaults
	switch {
	case options.Out == "":
		return usageError(cmd, "give -o with a file for the results, or - for stdout")
	case strings.HasSuffix(options.Out, ".gz"):
		return usageError(cmd, "the results are not compressed, so drop .gz from the name, or pipe \"-o -\" to gzip")
	case options.Retries < 0:
		return usageError(cmd, "--retries is negative")
	}
	if defaults.Env, err = parseEnv(cmd, f.env); err != nil {
		return err
	}
	probe := api.JobRequest{
		Code: new(string), Name: options.BatchName, Env: defaults.Env, Priority: defaults.Priority, Limits: defaults.Limits, BuildLimits: defaults.BuildLimits,
		RetentionS: options.RetentionS,
	}
	if err := probe.Validate(); err != nil {
		return err
	}
	options.ScoreBy = f.scores.by
	return f.scores.check(cmd)
}

func batchRunCommand() *cobra.Command {
	var run batchRunFlags
	cmd := &cobra.Command{
		Use:   "run FILE -o OUT",
		Short: "Run each row of a JSONL file, and write the results",
		Long: `Run each job in FILE (- for stdin), and write each final job to OUT (- for stdout).

Run the same command again to resume: no row runs twice. Ctrl-C leaves the batch
running. --env and the flags after it are for the rows that do not say otherwise.

Exit codes: 0 every row has a verdict, good or bad; 1 some row has none; 3 rows
were skipped; 125 sandq refused the file or failed; 130 interrupted.`,
		Example: `  sandq batch run jobs.jsonl -o results.jsonl --timeout 10
  ./make-jobs | sandq batch run - -o - | jq -r .status`,
	}
	flags, defaults := cmd.Flags(), &run.options.Defaults
	flags.SortFlags = false
	flags.BoolVar(&run.options.SkipInvalid, "skip-invalid", false, "run the good rows of a file that has bad ones")
	run.register(cmd)
	flags.StringVarP(&defaults.Template, "template", "t", "", "the `TEMPLATE` to run in (default \"default\")")
	flags.StringVar(&defaults.Language, "language", "", "the `LANGUAGE` of code (default python)")
	registerLimits(cmd, &defaults.Limits, &defaults.BuildLimits)
	flags.StringVar((*string)(&defaults.Priority), "priority", "", "the `LEVEL`: high, normal or low (default)")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usageError(cmd, "give one file of jobs, or - for stdin")
		}
		return run.check(cmd)
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		return run.runFile(cmd, c, out, args[0])
	})
	return cmd
}

// runFile runs the jobs at a path, which is "-" for stdin.
func (f *batchRunFlags) runFile(cmd *cobra.Command, c *client.Client, out *console, path string) error {
	jobs, options := cmd.InOrStdin(), f.options
	options.Name = "stdin"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		jobs, options.Name = file, path
	}
	if file, ok := jobs.(*os.File); ok && options.Out != "-" && hostfs.IsAt(file, options.Out) {
		return fmt.Errorf("%s is both the input and the output. Give another --out", options.Out)
	}
	stream, closeStream, err := openOutStream(options.Out, out.stdout)
	if err != nil {
		return err
	}
	if stream != nil {
		defer closeStream()
		options.Out, options.Stream = "", stream
	}
	return runBatch(cmd.Context(), c, out, jobs, options, &f.scores)
}

// openOutStream opens an --out that is stdout, a pipe or a device. For a file it returns nil.
func openOutStream(path string, stdout io.Writer) (stream io.Writer, closeStream func(), _ error) {
	if path == "-" || path == "/dev/stdout" {
		return stdout, func() {}, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, checkNewOut(path, err)
	}
	if info.Mode().IsRegular() {
		return nil, nil, nil
	}
	device, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, nil, err
	}
	return device, func() { _ = device.Close() }, nil
}

// checkNewOut accepts an --out for which Stat failed only if nothing has that name yet.
func checkNewOut(path string, statErr error) error {
	if _, err := os.Readlink(path); err == nil {
		_, err = filepath.EvalSymlinks(path)
		return fmt.Errorf("--out is a link that leads nowhere: %w", cmp.Or(err, statErr))
	}
	if errors.Is(statErr, fs.ErrNotExist) {
		return nil
	}
	return statErr
}

// runBatch prints a run's progress and its summary.
func runBatch(ctx context.Context, c *client.Client, out *console, jobs io.Reader, options batchrun.Options, scores *scoreFlags) error {
	reporter := &batchReporter{out: out, fresh: options.Fresh, retries: options.Retries}
	options.OnEvent = reporter.print
	runner, err := batchrun.Open(jobs, options)
	if err != nil {
		return withFlagAdvice(err)
	}
	defer runner.Close()

	// Signals are caught only now, as nothing else could end a read of stdin.
	ctx, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	// The second signal kills sandq as usual.
	context.AfterFunc(ctx, restoreSignals)
	defer survivePipes()()

	reporter.progress = startProgress(out, !isTerminal(options.Stream))
	summary, err := runner.Run(ctx, c)
	reporter.progress.stop()
	if err != nil {
		resumable := options.Stream == nil || !options.Fresh
		return printStopped(out, summary, resumable, err)
	}
	return printSummary(out, summary, scores)
}
