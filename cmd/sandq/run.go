package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// submitGrace lets a submit that is on its way land before it is cancelled. The
// other order would leave the job running.
const submitGrace = 2 * time.Second

func runCommand() *cobra.Command {
	var flags jobFlags
	var r jobRun
	cmd := &cobra.Command{
		Use:   "run [flags] -- ARGV...",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, stream its output, and exit with its code.

Other exit codes: 124 timed out, 125 sandq refused the job or failed, 130
canceled. Ctrl-C cancels the job. A limit that is not given takes the
template's default.`,
		Example: `  sandq run -- python3 -c 'print(6 * 7)'
  sandq run --timeout 30s --file src --shell 'cd src && python3 -m unittest'
  sandq run --json --code solution.py --stdin case.txt
  sandq run -t polyglot --language cpp --code sol.cpp --cases data --checker check.cpp
  sandq run -t agent --command test --arg path=tests`,
		RunE: func(cmd *cobra.Command, argv []string) (err error) {
			if r.job, err = flags.request(cmd, argv); err != nil {
				return err
			}
			r.detach = r.detach || r.job.Background
			if cmd.Flags().Changed("output-dir") && (r.detach || len(r.job.Outputs) == 0 || r.outputDir == "") {
				return usageError(cmd, "--output-dir needs a folder and an --output, and does not go with --detach")
			}
			r.job.ID = cmp.Or(r.job.ID, api.NewID())
			if r.client, r.out, err = connect(cmd); err != nil {
				return err
			}
			defer r.client.Close()
			in := inputs{client: r.client}
			if err := in.attach(cmd.Context(), &r.job, flags.files, flags.stdin, cmd.InOrStdin()); err != nil {
				return err
			}
			if err := flags.judging.attach(cmd.Context(), &in, &r.job); err != nil {
				return err
			}
			return r.run(cmd.Context())
		},
	}
	cmd.Flags().SetInterspersed(false) // flags after the command's name are the command's
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&r.asJSON, "json", false, "print the final job as JSON in place of its output")
	cmd.Flags().BoolVarP(&r.detach, "detach", "d", false, "print the job's id once it is accepted, and exit")
	flags.register(cmd)
	cmd.Flags().StringVar(&r.outputDir, "output-dir", "outputs", "save what --output matches under `FOLDER`")
	return cmd
}

// jobRun is one "sandq run", from the submit on.
type jobRun struct {
	client         *client.Client
	out            *console
	job            api.JobRequest
	asJSON, detach bool
	outputDir      string
}

// run treats the end of ctx like the first Ctrl-C: it cancels the job, and still
// reports the result.
func (r *jobRun) run(ctx context.Context) error {
	interrupt, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	// The second signal kills sandq as usual.
	context.AfterFunc(interrupt, restoreSignals)
	defer survivePipes()()
	ctx = context.WithoutCancel(ctx)

	job, err := r.submit(ctx, interrupt)
	switch {
	case errors.Is(err, context.Canceled), err == nil && r.detach && interrupt.Err() != nil:
		return cmp.Or(r.cancel(ctx), error(exitCanceled))
	case err != nil:
		return err
	case r.detach && r.asJSON:
		return r.out.json(job)
	case r.detach:
		_, err := fmt.Fprintln(r.out.stdout, job.ID)
		return err
	}

	info, err := r.await(ctx, interrupt, job)
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e.Suggest("%s The job may still be running: see \"sandq job get %s\".", e.Suggestion, job.ID)
	}
	if err != nil {
		// The output has nowhere to go, so the job stops as a local command would.
		if errors.Is(err, syscall.EPIPE) {
			err = exitBrokenPipe
		}
		return cmp.Or(r.cancel(ctx), err)
	}
	if !r.asJSON {
		r.out.noteResult(info)
		r.out.noteReset(info, resetOf(&r.job))
	}
	if len(r.job.Outputs) > 0 && info.Attempts > 0 {
		if err := saveOutputs(ctx, r.client, r.out, info.Outputs, r.outputDir); err != nil {
			return fmt.Errorf("job %s ended with the status %s, but %w", info.ID, info.Status, err)
		}
	}
	return exitCodeOf(info)
}

// survivePipes makes a closed stdout an error from Write, and not death, so that
// the command can still act on it.
func survivePipes() (restore func()) {
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	return func() { signal.Stop(pipes) }
}

func (r *jobRun) submit(ctx, interrupt context.Context) (*api.Job, error) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	defer context.AfterFunc(interrupt, func() { time.AfterFunc(submitGrace, abort) })()
	return r.client.Submit(ctx, r.job)
}

// await prints the job's output or its JSON, and passes an interrupt on to it.
func (r *jobRun) await(ctx, interrupt context.Context, job *api.Job) (*api.JobInfo, error) {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, done := context.WithCancel(ctx)
	defer done()
	helpers.Go(func() { noteWaiting(ctx, r.client, r.out, &job.JobInfo) })
	helpers.Go(func() {
		select {
		case <-interrupt.Done():
			r.out.note("canceling job %s; interrupt again to stop waiting", job.ID)
			if err := r.cancel(ctx); err != nil && ctx.Err() == nil {
				r.out.note("%v", err)
			}
		case <-ctx.Done():
		}
	})
	if !r.asJSON {
		return follow(ctx, r.client, r.out, job.ID)
	}
	final, err := r.client.Wait(ctx, job.ID)
	if err != nil {
		return nil, err
	}
	return &final.JobInfo, r.out.json(final)
}

// cancel stops the job, if it was ever accepted.
func (r *jobRun) cancel(ctx context.Context) error {
	_, err := r.client.Cancel(ctx, r.job.ID)
	if err == nil || hasCode(err, api.CodeJobNotFound) {
		return nil
	}
	return fmt.Errorf("job %s was not canceled: %w", r.job.ID, err)
}

func exitCodeOf(job *api.JobInfo) exitCode {
	if job.OutputLost && job.Status.Verdict() { // what was printed must not pass for all of it
		return exitOurFailure
	}
	switch job.Status {
	case api.StatusSucceeded:
		return 0
	case api.StatusFailed, api.StatusOutOfMemory:
		if job.ExitCode != nil && *job.ExitCode != 0 {
			return exitCode(*job.ExitCode)
		}
		// The main process can exit 0 after a child was killed for memory.
		if job.Status == api.StatusOutOfMemory {
			return exitKilled
		}
		return 1
	case api.StatusTimedOut:
		return exitTimedOut
	case api.StatusCanceled:
		return exitCanceled
	default:
		return exitOurFailure
	}
}
