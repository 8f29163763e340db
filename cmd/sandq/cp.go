package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/client/treecopy"
)

func cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE DEST",
		Short: "Copy a file or a folder into, out of or between sessions",
		Long: `Copy a file or a folder into, out of or between sessions.

Write a path in a session as SESSION:PATH, and a local one that has a colon as ./PATH.
If DEST is a folder or ends in /, the copy goes inside it. SOURCE/. copies what a folder has.
A - stands for stdin or stdout.`,
		Example: "  sandq cp ./repo $ID:\n  sandq cp $ID:repo/dist/. ./public\n  sandq cp $ID:model.bin $OTHER:/data/",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 || args[0] == "" || args[1] == "" {
				return usageError(cmd, "give one SOURCE and one DEST")
			}
			if parsePlace(args[0]).Session == "" && parsePlace(args[1]).Session == "" {
				return usageError(cmd, "neither path is in a session: write one as SESSION:PATH")
			}
			return nil
		},
	}
	var printer copyPrinter
	cmd.Flags().BoolVar(&printer.asJSON, "json", false, "print each path as one line of JSON, with its error if it failed")
	cmd.Flags().BoolVarP(&printer.quiet, "quiet", "q", false, "print only the paths that failed")
	exclude := cmd.Flags().String("exclude", "", "leave out what matches `GLOB`, such as '{.git,*.pyc}'")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		from, to := parsePlace(args[0]), parsePlace(args[1])
		switch {
		case args[0] == "-":
			_, err := c.Files(to.Session).Upload(cmd.Context(), to.Path, cmd.InOrStdin(), client.WriteOptions{})
			return err
		case args[1] == "-":
			return printFile(cmd.Context(), c.Files(from.Session), from.Path, out.stdout)
		case *exclude != "":
			if refusal := api.ValidateGlob("--exclude", *exclude); refusal != nil {
				return refusal
			}
		}
		// An interrupt must not leave half a file.
		ctx, restoreSignals := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer restoreSignals()
		printer.out = out
		err := treecopy.Copy(ctx, c, from, to, treecopy.Options{Exclude: *exclude, OnPath: printer.print})
		special, isSpecial := errors.AsType[*treecopy.SpecialFileError](err)
		switch {
		case err != nil && ctx.Err() != nil:
			return exitCanceled
		case isSpecial && special.IsSource:
			return fmt.Errorf("%w. Write - to read stdin", err)
		case isSpecial:
			return fmt.Errorf("%w. Write - for stdout", err)
		}
		return cmp.Or(err, printer.err)
	})
	return cmd
}

// parsePlace reads SESSION:PATH, or else a path on this machine.
func parsePlace(arg string) treecopy.Place {
	session, name, found := strings.Cut(arg, ":")
	if found && api.ValidID(session) && filepath.VolumeName(arg) == "" {
		return treecopy.Place{Session: session, Path: cmp.Or(name, "./")}
	}
	return treecopy.Place{Path: arg}
}

func printFile(ctx context.Context, files client.Files, name string, w io.Writer) error {
	file, err := files.Open(ctx, name, api.FileRange{})
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

// copyPrinter prints each path of a copy.
type copyPrinter struct {
	out           *console
	asJSON, quiet bool
	// err is the first failure to print.
	err error
}

func (p *copyPrinter) print(at treecopy.Place, cause *api.Error) {
	var err error
	switch {
	case cause == nil && p.quiet:
	case p.asJSON:
		err = p.out.json(api.FileFailure{FilePath: api.NewFilePath(at.String()), Error: cause})
	case cause != nil:
		p.out.note("failed %s: %s (%s)", at, cause.Message, cause.Code)
	default:
		_, err = fmt.Fprintln(p.out.stdout, "saved", printable(at.String()))
	}
	p.err = cmp.Or(p.err, err)
}
