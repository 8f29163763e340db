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

func batchRunCommand() *cobra.Command {
	var options batchrun.Options
	var env []string
	cmd := &cobra.Command{
		Use:   "run FILE -o OUT",
		Short: "Run each row of a JSONL file, and write the results",
		Long: `Run each job in FILE (- for stdin), and write each final job to OUT (- for stdout).

Run the same command again to resume: no row runs twice. Ctrl-C leaves the batch
running. The flags from --template on are for the rows that do not say otherwise.

Exit codes: 0 every row has a verdict, good or bad; 1 some row has none; 3 rows
were skipped; 125 sandq refused the file or failed; 130 interrupted.`,
		Example: `  sandq batch run jobs.jsonl -o results.jsonl --timeout 10
  ./make-jobs | sandq batch run - -o - | jq -r .status`,
	}
	flags, defaults := cmd.Flags(), &options.Defaults
	flags.SortFlags = false
	flags.StringVarP(&options.Out, "out", "o", "", "write the results to the file `OUT`")
	flags.BoolVar(&options.Fresh, "fresh", false, "start a new batch, even if these rows have run before")
	flags.BoolVar(&options.SkipInvalid, "skip-invalid", false, "run the good rows of a file that has bad ones")
	flags.IntVar(&options.Retries, "retries", 0, "run again the rows that sandq failed to run or to store the output of, until the batch has had `N` retries")
	flags.StringVarP(&defaults.Template, "template", "t", "", "the `TEMPLATE` to run in (default \"default\")")
	flags.StringVar(&defaults.Language, "language", "", "the `LANGUAGE` of code (default python)")
	registerEnv(cmd, &env)
	registerLimits(cmd, &defaults.Limits, &defaults.BuildLimits)
	flags.StringVar((*string)(&defaults.Priority), "priority", "", "the `LEVEL`: high, normal or low (default)")
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case len(args) != 1:
			return usageError(cmd, "give one file of jobs, or - for stdin")
		case options.Out == "":
			return usageError(cmd, "give -o with a file for the results, or - for stdout")
		case strings.HasSuffix(options.Out, ".gz"):
			return usageError(cmd, "the results are not compressed, so drop .gz from the name, or pipe \"-o -\" to gzip")
		case options.Retries < 0:
			return usageError(cmd, "--retries is negative")
		}
		if defaults.Env, err = parseEnv(cmd, env); err != nil {
			return err
		}
		probe := api.JobRequest{Code: new(string), Env: defaults.Env, Priority: defaults.Priority, Limits: defaults.Limits, BuildLimits: defaults.BuildLimits}
		if err := probe.Validate(); err != nil {
			return err
		}
		return nil
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		jobs := cmd.InOrStdin()
		options.Name = "stdin"
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			jobs, options.Name = file, args[0]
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
		return runBatch(cmd.Context(), c, out, jobs, options)
	})
	return cmd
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
func runBatch(ctx context.Context, c *client.Client, out *console, jobs io.Reader, options batchrun.Options) error {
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
	return printSummary(out, summary)
}
