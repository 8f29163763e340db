package main

import (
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
)

func batchRunCommand() *cobra.Command {
	var r batchRun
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
	flags, defaults := cmd.Flags(), &r.defaults
	flags.SortFlags = false
	flags.StringVarP(&r.outPath, "out", "o", "", "write the results to the file `OUT`")
	flags.BoolVar(&r.fresh, "fresh", false, "start a new batch, even if these rows have run before")
	flags.BoolVar(&r.skipInvalid, "skip-invalid", false, "run the good rows of a file that has bad ones")
	flags.IntVar(&r.retries, "retries", 0, "retry the rows without a verdict until the batch has had `N` retries")
	flags.StringVarP(&defaults.Template, "template", "t", "", "the `TEMPLATE` to run in (default \"default\")")
	flags.StringVar(&defaults.Language, "language", "", "the `LANGUAGE` of code (default python)")
	registerEnv(cmd, &env)
	registerLimits(cmd, &defaults.Limits, &defaults.BuildLimits)
	flags.StringVar((*string)(&defaults.Priority), "priority", "", "the `LEVEL`: high, normal or low (default)")
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case len(args) != 1:
			return usageError(cmd, "give one file of jobs, or - for stdin")
		case r.outPath == "":
			return usageError(cmd, "give -o with a file for the results, or - for stdout")
		case strings.HasSuffix(r.outPath, ".gz"):
			return usageError(cmd, "the results are not compressed, so drop .gz from the name, or pipe \"-o -\" to gzip")
		case r.retries < 0:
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
		r.client, r.out = c, out
		return r.between(cmd.Context(), args[0], cmd.InOrStdin())
	})
	return cmd
}

// between opens FILE and OUT, and runs the batch between them.
func (r *batchRun) between(ctx context.Context, name string, file io.Reader) (err error) {
	if name == "-" {
		name = "stdin"
	} else {
		opened, err := os.Open(name)
		if err != nil {
			return err
		}
		defer opened.Close()
		file = opened
	}
	if opened, ok := file.(*os.File); ok && r.outPath != "-" && isAt(opened, r.outPath) {
		return fmt.Errorf("%s is both the input and the output. Give another --out", r.outPath)
	}
	closeOut, err := r.openOut()
	if err != nil {
		return err
	}
	defer closeOut()
	if r.input, err = readBatch(name, file, r.defaults, r.noteInvalid); err != nil {
		return err
	}
	defer r.input.spool.Close()

	ctx, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	// The second signal kills sandq as usual.
	context.AfterFunc(ctx, restoreSignals)
	defer survivePipes()()
	return r.run(ctx)
}

// openOut finds whether OUT is a stream or a file, and locks a file.
func (r *batchRun) openOut() (closeOut func(), _ error) {
	r.state = new(stateFile)
	if r.outPath == "-" || r.outPath == "/dev/stdout" {
		r.stream = r.out.stdout
		return func() {}, nil
	}
	info, err := os.Stat(r.outPath)
	if err == nil && !info.Mode().IsRegular() {
		device, err := os.OpenFile(r.outPath, os.O_WRONLY, 0)
		r.stream = device
		return func() { _ = device.Close() }, err
	}
	// OUT gets replaced, which must not turn a link into a file.
	if link, linkErr := os.Lstat(r.outPath); linkErr == nil && link.Mode()&fs.ModeSymlink != 0 {
		if r.outPath, err = filepath.EvalSymlinks(r.outPath); err != nil {
			return nil, fmt.Errorf("--out is a link that leads nowhere: %w", err)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if r.state, err = lockState(r.outPath, r.fresh); err != nil {
		return nil, err
	}
	return r.state.close, nil
}
