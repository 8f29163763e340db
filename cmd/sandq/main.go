// Command sandq runs and inspects jobs and, on Linux, runs a private stack.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/version"
)

// exitCode is an error that makes sandq exit with that code and print nothing.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// The codes that sandq gives a meaning to, as timeout, docker and shells do.
const (
	exitTimedOut   exitCode = 124
	exitOurFailure exitCode = 125
	exitCanceled   exitCode = 130
	exitKilled     exitCode = 137
	exitBrokenPipe exitCode = 141
)

func main() { os.Exit(execute(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

// execute runs one command line and returns its exit code. It catches no signal:
// a command that needs to does so itself.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "sandq",
		Short:         "Run commands in sandboxes, on a fleet, at most once",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(), batchCommand(), jobCommand(), cpCommand(), sessionCommand(), snapshotCommand(), shellCommand(), templatesCommand())
	root.AddCommand(mcpCommand(), imageCommand(), tokenCommand(), statusCommand(), workersCommand(), usageCommand(), purgeCommand(), blobCommand())
	root.AddCommand(hostCommands()...)
	daemon.RefuseOctal(root)
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, "%v", err) })

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	fmt.Fprintln(stderr, "sandq:", explain(err))
	return int(exitOurFailure)
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, "unknown command %q", args[0])
			}
			return cmd.Help()
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s. See \"%s --help\"", fmt.Sprintf(format, args...), cmd.CommandPath())
}

func hasCode(err error, code api.Code) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == code
}

// explain puts an error's remedy on a line of its own.
func explain(err error) string {
	text := strings.TrimSpace(err.Error())
	if e, ok := errors.AsType[*api.Error](err); ok {
		text = strings.Replace(text, ". "+e.Suggestion, "\n"+e.Suggestion, 1)
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n  ")
}
