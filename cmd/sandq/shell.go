package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// tidyTimeout bounds the calls that clean up after a shell.
const tidyTimeout = 15 * time.Second

// interactiveShell is run by bash, or by sh where the image has no bash.
const interactiveShell = `exec "${BASH:-sh}" -i`

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "shell [SESSION] [-- ARGV...]", Short: "Open a terminal in a session",
		Long: `Open a terminal in a session, and exit with the code of its shell, or of ARGV.

Without SESSION, it makes one as the flags describe, and deletes it afterwards.
Enter, ~ and . detaches: the shell runs on, and --attach returns to it.`,
		Example: `  sandq shell
  sandq shell "$id" -- python3`,
	}
	var flags sessionFlags
	cmd.Flags().SortFlags = false
	attach := cmd.Flags().String("attach", "", "return to the terminal of the `JOB`")
	flags.register(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		named, _ := splitAtDash(cmd, args)
		switch {
		case len(named) > 1:
			return usageError(cmd, "put -- before the command")
		case len(named) == 1 && named[0] == "":
			return usageError(cmd, "SESSION is empty")
		case *attach != "" && (len(args) > 0 || cmd.Flags().NFlag() > 1):
			return usageError(cmd, "--attach takes no session, command or other flag")
		}
		cmd.Flags().Visit(func(flag *pflag.Flag) {
			if len(named) == 1 && flag.Name != "env" && flag.Name != "user" {
				err = usageError(cmd, "--%s describes a new session, so it does not go with SESSION", flag.Name)
			}
		})
		return cmp.Or(err, refuseEmpty(cmd, "attach"))
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		request, err := flags.request(cmd)
		if err != nil {
			return err
		}
		ctx, restoreSignals := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
		defer restoreSignals()
		defer survivePipes()()
		s := shell{client: c, out: out, tty: newTTY(cmd.InOrStdin())}
		switch named, argv := splitAtDash(cmd, args); {
		case *attach != "":
			err = s.attach(ctx, *attach)
		case len(named) == 1:
			err = s.open(ctx, api.JobRequest{Session: named[0], Argv: argv, Env: request.Env, User: request.User})
		default:
			err = s.openTemporary(ctx, request, argv)
		}
		switch {
		case errors.Is(err, errDetached):
			return nil
		case errors.Is(err, context.Canceled):
			return exitCanceled
		case errors.Is(err, syscall.EPIPE):
			return exitBrokenPipe
		}
		return err
	})
	return cmd
}

func splitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 && dash < len(args) {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// shell is one "sandq shell".
type shell struct {
	client    *client.Client
	out       *console
	tty       *tty
	temporary bool
}

func (s *shell) openTemporary(ctx context.Context, request api.SessionRequest, argv []string) error {
	request.ID, s.temporary = api.NewID(), true
	_, err := s.client.AcquireSession(ctx, request)
	if err != nil && ctx.Err() == nil {
		return err
	}
	defer s.tidy(ctx, "session "+request.ID+" was not deleted", func(ctx context.Context) error {
		_, err := s.client.DeleteSession(ctx, request.ID)
		return err
	})
	if err != nil {
		return err
	}
	return s.open(ctx, api.JobRequest{Session: request.ID, Argv: argv, Env: request.Env})
}

// open starts the job and attaches. Only a detach leaves it running.
func (s *shell) open(ctx context.Context, job api.JobRequest) error {
	job.ID, job.Name, job.Background, job.Terminal = api.NewID(), "shell", true, new(s.tty.size())
	if job.Argv == nil {
		job.Shell = new(interactiveShell)
	}
	if _, given := job.Env["TERM"]; !given {
		job.Env["TERM"] = cmp.Or(os.Getenv("TERM"), "xterm")
	}
	_, err := s.client.Submit(ctx, job)
	if err != nil && ctx.Err() == nil {
		return err
	}
	if err == nil {
		err = s.attach(ctx, job.ID)
	}
	if _, ended := errors.AsType[exitCode](err); !ended && !s.temporary && !errors.Is(err, errDetached) {
		s.tidy(ctx, "job "+job.ID+" was not canceled", func(ctx context.Context) error {
			_, err := s.client.Cancel(ctx, job.ID)
			return err
		})
	}
	return err
}

// attach returns an exitCode once the job has ended.
func (s *shell) attach(ctx context.Context, id string) error {
	ctx, detach := context.WithCancelCause(ctx)
	defer detach(nil)
	restore, err := s.tty.makeRaw(s.out)
	if err != nil {
		return err
	}
	defer restore()
	job, err := s.client.Attach(ctx, id, client.Attachment{Input: s.tty.keys(ctx, detach), Resize: s.tty.sizes(ctx), Output: s.out.stdout})
	restore()
	switch {
	case err == nil:
		job.StdoutTruncated = false // only its record is
		s.out.noteResult(job)
		s.out.noteReset(job, resetByWake)
		return exitCodeOf(job)
	case !errors.Is(context.Cause(ctx), errDetached):
		return err
	case !s.temporary:
		s.out.note("detached; return with \"sandq shell --attach %s\"", id)
	}
	return errDetached
}

// tidy runs a clean-up even after ctx has ended.
func (s *shell) tidy(ctx context.Context, failure string, call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	if err := call(ctx); err != nil && !hasCode(err, api.CodeSessionNotFound) && !hasCode(err, api.CodeJobNotFound) {
		s.out.note("%s: %v", failure, err)
	}
}
