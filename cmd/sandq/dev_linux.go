package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/dispatcher"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/worker"
)

type devOptions struct {
	stack          devstack.Config
	file, logLevel string
}

func devCommand() *cobra.Command {
	var o devOptions
	cmd := &cobra.Command{
		Use:   "dev [flags] [-- CMD...]",
		Short: "Run a whole private stack on this machine",
		Long: "Runs Redis, NATS, containerd, a dispatcher and a worker on loopback, until Ctrl-C.\n" +
			"With CMD, runs that once a job can run, then stops everything and exits with its code.\n\n" + fmt.Sprintf(daemon.Precedence, "dev"),
		RunE: o.run,
	}
	flags, defaults := cmd.Flags(), dispatcher.DefaultConfig()
	flags.SetInterspersed(false)
	flags.StringVar(&o.stack.Dir, "dir", client.DevDir(), "the folder for all its data")
	flags.StringVar(&o.file, "config", "", "the YAML file of settings, templates and tenants")
	flags.StringVar(&o.stack.Listen, "listen", "", "HOST or HOST:PORT, to serve other machines too, and print how they join (default: loopback)")
	flags.StringVar(&o.stack.Backend, "backend", "containerd", "containerd, or process, which needs no root and gives jobs NO ISOLATION")
	flags.IntVar(&o.stack.Slots, "slots", 0, "CPUs to give to jobs at once (default: all)")
	flags.Int64Var(&o.stack.ImageCacheMB, "image-cache-mb", 0, "disk for images, above which the least recently used are evicted (default: half of the free disk)")
	flags.Int64Var(&o.stack.StorageMB, "storage-mb", 0, "the most that JetStream's streams may hold (default: half of the free disk, up to 32 GiB)")
	flags.StringVar(&o.stack.S3URL, "s3-url", "", dispatcher.S3URLUsage)
	flags.DurationVar(&o.stack.Retention, "retention", defaults.Retention, "how long final jobs, their output and unused blobs are kept")
	flags.Int64Var(&o.stack.MaxBlobMB, "max-blob-mb", defaults.MaxBlobMB, "the largest blob that a caller may upload")
	flags.Int64Var(&o.stack.MemoryMB, "memory-mb", 0, "memory for jobs and sessions together (default: 90% of the machine's)")
	flags.Int64Var(&o.stack.SessionMemoryMB, "session-memory-mb", 0, "the most of that which sessions may use (default: half)")
	flags.IntVar(&o.stack.MaxSessions, "max-sessions", worker.DefaultConfig().MaxSessions, "the most sessions that are awake at once")
	flags.DurationVar(&o.stack.CheckpointInterval, "checkpoint-interval", worker.DefaultConfig().CheckpointInterval, "how soon after a change a session's files are saved")
	dispatcher.DisuseFlags(flags, &o.stack.Disuse)
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error")
	daemon.DeclarePrint(flags)
	return cmd
}

func (o *devOptions) run(cmd *cobra.Command, argv []string) (err error) {
	stderr := cmd.ErrOrStderr()
	if printed, err := daemon.SettleOrPrint(cmd, "dev"); printed || err != nil {
		return err
	}
	if o.stack.Log, err = telemetry.NewLogger(stderr, o.logLevel, "text"); err != nil {
		return err
	}
	if o.stack.Dir == client.DevDir() {
		o.stack.Dir = devstack.DirFor(o.stack.Backend, o.stack.Dir)
	}
	file, err := template.LoadFile(o.file)
	if err != nil {
		return err
	}
	o.stack.Templates, o.stack.Shares, o.stack.File = file.Templates, file.Tenants, file
	if len(argv) > 0 {
		if _, err := exec.LookPath(argv[0]); err != nil {
			fmt.Fprintf(stderr, "sandq: %v\n", err)
			return exitCode(127)
		}
	}
	// A closed terminal or pipe must not end this process before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, hurry, stop := daemon.Signals(cmd.Context())
	defer stop()
	hup := newHangups(o.file)
	ctx, stopOnHangup := hup.context(ctx)
	defer stopOnHangup()

	stack, err := devstack.Start(ctx, o.stack)
	if errors.Is(err, hostfs.ErrLocked) && len(argv) > 0 && !cmd.Flags().Changed("dir") {
		if o.stack.Dir, err = os.MkdirTemp(filepath.Dir(o.stack.Dir), "dev-"); err != nil {
			return err
		}
		defer os.RemoveAll(o.stack.Dir)
		fmt.Fprintln(stderr, "sandq: another stack uses the default folder, so this one has a temporary folder")
		stack, err = devstack.Start(ctx, o.stack)
	}
	switch {
	case errors.Is(err, hostfs.ErrLocked):
		return fmt.Errorf("a stack already runs in %s: use that one, or choose another folder with --dir", o.stack.Dir)
	case err != nil && ctx.Err() != nil:
		return exitCanceled
	case err != nil:
		return err
	}

	if o.stack.Listen != "" {
		invite(stderr, stack.Remote)
	}
	if len(argv) > 0 {
		err = runBeside(cmd, stack, argv, hup)
	} else {
		err = o.serve(ctx, stack, stderr)
	}
	if stopErr := stack.Stop(hurry); stopErr != nil {
		return fmt.Errorf("stop the stack: %w", stopErr)
	}
	return err
}

func (o *devOptions) serve(ctx context.Context, stack *devstack.Stack, stderr io.Writer) error {
	fmt.Fprintf(stderr, "sandq is ready at %s. Its token and addresses are in %s.\n", stack.URL, filepath.Join(o.stack.Dir, client.DevConnectionFile))
	fmt.Fprintf(stderr, "Its dashboard is at %s/dashboard/, and asks for that token.\n", stack.URL)
	prefix := ""
	if o.stack.Dir != client.DevDir() {
		prefix = fmt.Sprintf("SANDQ_DEV_DIR=%q ", o.stack.Dir)
	}
	fmt.Fprintf(stderr, "Try, as the same user: %ssandq run -- echo hello\n", prefix)
	select {
	case <-ctx.Done():
		return nil
	case err := <-stack.Failed():
		return err
	}
}

// invite says how other machines join.
func invite(stderr io.Writer, remote client.DevConnection) {
	worker := "sandq-worker" // its name in packages
	if self, err := os.Executable(); err == nil {
		if built, err := exec.LookPath(filepath.Join(filepath.Dir(self), "worker")); err == nil {
			worker = "'" + strings.ReplaceAll(built, "'", `'\''`) + "'"
		}
	}
	fmt.Fprintf(stderr, "To add a machine that has containerd, run this on it as root:\n  SANDQ_REDIS_URL='%s' SANDQ_NATS_URL='%s' %s\n", remote.RedisURL, remote.NATSURL, worker)
	fmt.Fprintf(stderr, "To submit from another machine:\n  export SANDQ_URL='%s' SANDQ_TOKEN='%s'\n", remote.URL, remote.Token)
	fmt.Fprintln(stderr, "These secrets control the whole stack, and nothing is encrypted: use a network that you trust.")
}

// runBeside runs a command against the stack, and passes signals on to it.
func runBeside(cmd *cobra.Command, stack *devstack.Stack, argv []string, hup hangups) error {
	child := exec.Command(argv[0], argv[1:]...)
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	child.Env = append(os.Environ(),
		"SANDQ_URL="+stack.URL, "SANDQ_TOKEN="+stack.Token, "SANDQ_NATS_URL="+stack.NATSURL, "SANDQ_REDIS_URL="+stack.RedisURL)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	if err := child.Start(); err != nil {
		return err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = child.Wait() // its state is read below
	}()
	var failure error
	for {
		select {
		case s := <-signals:
			if !hup.isReload(s) && (s != syscall.SIGINT || !inForeground()) { // else the terminal has sent it to both
				_ = child.Process.Signal(s)
			}
		case failure = <-stack.Failed():
			_ = child.Process.Signal(syscall.SIGTERM)
		case <-done:
			status := child.ProcessState.Sys().(syscall.WaitStatus)
			switch {
			case failure != nil:
				return failure
			case status.Signaled():
				return exitCode(128 + status.Signal())
			}
			return exitCode(status.ExitStatus())
		}
	}
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
