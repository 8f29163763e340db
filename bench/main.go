//go:build linux

// Command bench measures sandq on private stacks, each figure beside its
// baseline, and fails if a target is missed. docs/performance.md has the method.
//
// A scenario is a file with one function, and a line in the table below. It
// starts what it needs, and adds rows to the report.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/runner"
)

type scenario struct {
	name string
	run  func(context.Context, *bench) error
	// needsData says that it is not run without --data.
	needsData bool
}

var scenarios = []scenario{
	{name: "true", run: benchTrue},
	{name: "cost", run: benchCost},
	{name: "humaneval", run: benchHumanEval, needsData: true},
	{name: "numpy", run: benchNumpy},
	{name: "printing", run: benchPrinting},
	{name: "checker", run: benchChecker},
	{name: "languages", run: benchLanguages, needsData: true},
	{name: "batch", run: benchBatch},
	{name: "cancel", run: benchCancel},
	{name: "tenants", run: benchTenants},
	{name: "control", run: benchControl},
	{name: "session", run: benchSession},
	{name: "idle-sessions", run: benchIdleSessions},
	{name: "side-by-side", run: benchSideBySide},
	{name: "hibernation", run: benchHibernation},
	{name: "wake", run: benchWake},
	{name: "saves", run: benchSaves},
}

// bench is what scenarios share.
type bench struct {
	report
	only                 []string
	bin, dir, data       string
	rounds               int
	sessions, sessionMiB int
	log                  *slog.Logger

	// work is the present scenario's folder, and undo is run backwards when it ends.
	work string
	// dispatcherArgs are for the stacks that it starts.
	dispatcherArgs []string
	undo           []func() error
}

var cores = runtime.GOMAXPROCS(0)

func main() {
	b := &bench{log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	pflag.StringSliceVar(&b.only, "only", names, "the scenarios to run")
	pflag.StringVar(&b.data, "data", "", "the folder of HumanEval.jsonl and the HumanEval-X files")
	pflag.IntVar(&b.rounds, "rounds", 5, "how often each rate and latency is measured")
	pflag.IntVar(&b.sessions, "sessions", 2000, "how many sessions the scenario hibernation keeps")
	pflag.IntVar(&b.sessionMiB, "session-mib", 1024, "the size of the session that the scenario saves measures")
	pflag.StringVar(&b.bin, "bin", "bin", `the folder that "make build" filled`)
	pflag.StringVar(&b.dir, "dir", "/var/tmp", "a folder on the disk to measure with")
	pflag.Parse()

	ctx, _, stop := daemon.Signals(context.Background())
	err := b.check(names)
	if err == nil {
		err = b.run(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) check(names []string) (err error) {
	for _, name := range slices.Concat(b.only, pflag.Args()) {
		if !slices.Contains(names, name) || pflag.NArg() > 0 {
			return fmt.Errorf("name scenarios with --only, from these: %s", strings.Join(names, ", "))
		}
	}
	if b.rounds < 1 {
		return errors.New("--rounds must be at least 1")
	}
	if b.sessions <= firstSessions || b.sessionMiB < 16 {
		return fmt.Errorf("--sessions must be above %d, and --session-mib at least 16", firstSessions)
	}
	for _, path := range []*string{&b.bin, &b.dir} {
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(b.dir, &disk); err != nil {
		return fmt.Errorf("--dir %s: %w", b.dir, err)
	} else if disk.Type == unix.TMPFS_MAGIC {
		return fmt.Errorf("%s is in memory, where fsync costs nothing: choose a real disk with --dir", b.dir)
	}
	if _, err := os.Stat(b.program(runner.GuestName)); err != nil {
		return fmt.Errorf(`%w: run "make build"`, err)
	}
	return devstack.Require(b.program(runner.GuestName))
}

func (b *bench) program(name string) string { return filepath.Join(b.bin, name) }

func (b *bench) run(ctx context.Context) (err error) {
	for _, s := range scenarios {
		switch {
		case ctx.Err() != nil || !slices.Contains(b.only, s.name):
		case s.needsData && b.data == "":
			b.note("%s: NOT RUN, because it needs --data", s.name)
		default:
			b.log.Info("measuring", "scenario", s.name)
			if failure := b.play(ctx, s); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failure))
			}
		}
	}
	fmt.Printf("\n%d cores, Redis with appendfsync always. A figure is the median of its rounds (least to greatest).\n\n", cores)
	return errors.Join(err, ctx.Err(), b.print(os.Stdout))
}

// play runs a scenario in a folder of its own, which it keeps after an error, for the logs.
func (b *bench) play(ctx context.Context, s scenario) (err error) {
	if b.work, err = os.MkdirTemp(b.dir, "sandq-bench-"); err != nil {
		return err
	}
	b.dispatcherArgs = nil
	if err = errors.Join(s.run(ctx, b), b.cleanUp()); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nits logs are in %s", err, b.work)
	}
	return errors.Join(err, os.RemoveAll(b.work))
}

func (b *bench) onEnd(undo func() error) { b.undo = append(b.undo, undo) }

// cleanUp stops all that the scenario has started so far.
func (b *bench) cleanUp() (err error) {
	for _, undo := range slices.Backward(b.undo) {
		err = errors.Join(err, undo())
	}
	b.undo = nil
	return err
}
