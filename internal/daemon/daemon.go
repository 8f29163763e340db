// Package daemon is what sandq's long-running programs share: flags that are
// also variables and keys of the config file, logging and signals.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandq/sandq/internal/runtimetune"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/version"
)

// Run is the body of a daemon. The first SIGINT or SIGTERM ends ctx, and the
// second closes hurry.
type Run func(ctx context.Context, hurry <-chan struct{}, t *telemetry.Telemetry) error

// Main runs a daemon whose own flags declare adds, and exits.
func Main(name, summary string, declare func(*pflag.FlagSet), run Run) {
	var level, format string
	cmd := &cobra.Command{
		Use: name, Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		Long: summary + "\n\n" + fmt.Sprintf(Precedence, name),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if printed, err := SettleOrPrint(cmd, name); printed || err != nil {
				return err
			}
			log, err := telemetry.NewLogger(os.Stderr, level, format)
			if err != nil {
				return err
			}
			runtimetune.RelaxTimers()
			ctx, hurry, stop := Signals(cmd.Context())
			defer stop()
			t, err := telemetry.New(ctx, "sandq-"+name, log)
			if err != nil {
				return err
			}
			defer Flush(t)
			return run(ctx, hurry, t)
		},
	}
	declare(cmd.Flags())
	if cmd.Flags().Lookup("config") == nil {
		cmd.Flags().String("config", "", "the YAML file of settings")
	}
	DeclarePrint(cmd.Flags())
	cmd.Flags().StringVar(&level, "log-level", "info", "debug, info, warn or error")
	cmd.Flags().StringVar(&format, "log-format", "json", "json or text")
	RefuseOctal(cmd)
	if err := cmd.ExecuteContext(context.Background()); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// BackendFlags declares the flags that say where Redis and NATS are.
func BackendFlags(flags *pflag.FlagSet, redisURL, natsURL *string, allowUnsafe *bool) {
	flags.StringVar(redisURL, "redis-url", "", "the fleet's Redis, as redis://[USER:PASSWORD@]HOST:PORT, or a redis+sentinel:// URL")
	flags.StringVar(natsURL, "nats-url", "", "the fleet's NATS, as nats://[TOKEN@]HOST:PORT, with commas between servers")
	flags.BoolVar(allowUnsafe, "allow-unsafe-redis", false, "accept a Redis that can forget writes, and so give up the promises")
}

// Signals returns a context that the first SIGINT or SIGTERM ends, and a channel
// that the second closes.
func Signals(parent context.Context) (ctx context.Context, hurry <-chan struct{}, stop func()) {
	ctx, cancel := context.WithCancel(parent)
	signals, second, stopped, done := make(chan os.Signal, 2), make(chan struct{}), make(chan struct{}), make(chan struct{})
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		defer close(done)
		for _, act := range []func(){cancel, func() { close(second) }} {
			select {
			case <-signals:
				act()
			case <-stopped:
				return
			}
		}
	}()
	return ctx, second, func() {
		signal.Stop(signals)
		close(stopped)
		<-done
		cancel()
	}
}

// Flush exports the last of a service's telemetry.
func Flush(t *telemetry.Telemetry) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := t.Close(ctx); err != nil {
		t.Log.Warn("could not export the last telemetry", "error", err)
	}
}

// UnlessStopped drops the error of a start that a signal cut short.
func UnlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // that is its purpose
	}
	return err
}
