package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/client"
)

const (
	// resultsWait is how long one request waits for a job to end. It is below the idle timeout of common proxies.
	resultsWait = 30 * time.Second
	// resultsPause paces a wait that the dispatcher keeps ending early.
	resultsPause = 200 * time.Millisecond
)

func jobResultsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "results", Short: "Print the jobs that have ended since a cursor, as JSONL",
		Long: `Print the final jobs outside batches as JSONL, in the order in which they ended.

Without a cursor, it starts with the oldest job that is kept. A cursor is stored
after its jobs are printed, so an interrupted run may repeat jobs but misses none.`,
		Example: `  sandq job results --session "$id" --cursor-file results.cursor --follow`,
	}
	options := client.EndedOptions{Limit: listPage}
	flags := cmd.Flags()
	flags.StringVarP(&options.Session, "session", "s", "", "print only the jobs of the session with this `ID`")
	flags.StringVar(&options.Cursor, "cursor", "", "start after this `CURSOR`, which an earlier run has noted")
	cursorFile := flags.String("cursor-file", "", "start after the cursor in `FILE`, if that exists, and keep it up to date")
	live := flags.BoolP("follow", "f", false, "go on with each job that ends, until Ctrl-C")
	flags.BoolVar(&options.NoOutput, "no-output", false, "leave out stdout and stderr")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return usageError(cmd, "results takes no argument: give %q as --session or --cursor", args[0])
		case options.Cursor != "" && *cursorFile != "":
			return usageError(cmd, "give --cursor or --cursor-file, not both")
		}
		return refuseEmpty(cmd, "session", "cursor", "cursor-file")
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		stored, err := readCursor(*cursorFile)
		if err != nil {
			return err
		}
		options.Cursor = cmp.Or(options.Cursor, stored)
		if *live {
			options.Wait = resultsWait
		}
		for {
			page, err := c.Results(cmd.Context(), options)
			if err != nil {
				return err
			}
			if err := printEach(out, page.Jobs); err != nil {
				return err
			}
			if err := writeCursor(*cursorFile, page.Next); err != nil {
				return err
			}
			options.Cursor = page.Next
			switch {
			case len(page.Jobs) > 0:
			case *live:
				time.Sleep(resultsPause)
			case *cursorFile == "":
				out.note("go on from here with --cursor %s", page.Next)
				return nil
			default:
				return nil
			}
		}
	})
	return cmd
}

// readCursor returns an empty cursor if there is no file.
func readCursor(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("--cursor-file: %w", err)
	}
	return strings.TrimSpace(string(data)), nil
}

// writeCursor replaces the file at once, if there is one, since half a cursor would pass for an earlier one.
func writeCursor(path, cursor string) error {
	if path == "" {
		return nil
	}
	partial := path + ".partial"
	err := os.WriteFile(partial, []byte(cursor+"\n"), 0o644)
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		return fmt.Errorf("--cursor-file: %w", err)
	}
	return nil
}
