package main

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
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
			if parsePlace(args[0]).session == "" && parsePlace(args[1]).session == "" {
				return usageError(cmd, "neither path is in a session: write one as SESSION:PATH")
			}
			return nil
		},
	}
	var report copyReport
	cmd.Flags().BoolVar(&report.asJSON, "json", false, "print each path as one line of JSON, with its error if it failed")
	cmd.Flags().BoolVarP(&report.quiet, "quiet", "q", false, "print only the paths that failed")
	exclude := cmd.Flags().String("exclude", "", "leave out what matches `GLOB`, such as '{.git,*.pyc}'")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		from, to := parsePlace(args[0]), parsePlace(args[1])
		switch {
		case args[0] == "-":
			_, err := c.Files(to.session).Upload(cmd.Context(), to.path, cmd.InOrStdin(), client.WriteOptions{})
			return err
		case args[1] == "-":
			return printFile(cmd.Context(), c.Files(from.session), from.path, out.stdout)
		case *exclude != "":
			if refusal := api.ValidateGlob("--exclude", *exclude); refusal != nil {
				return refusal
			}
		}
		// An interrupt must not leave half a file.
		ctx, restoreSignals := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer restoreSignals()
		report.out = out
		err := copyTree(ctx, c, from, to, *exclude, &report)
		if err != nil && ctx.Err() != nil {
			return exitCanceled
		}
		return cmp.Or(err, report.conclude())
	})
	return cmd
}

// place is a path in a session, or on this machine if session is empty.
type place struct{ session, path string }

func parsePlace(arg string) place {
	if session, name, found := strings.Cut(arg, ":"); found && api.ValidID(session) && filepath.VolumeName(arg) == "" {
		return place{session, cmp.Or(name, "./")}
	}
	return place{path: filepath.ToSlash(arg)}
}

func (p place) String() string {
	if p.session == "" {
		return filepath.FromSlash(p.path)
	}
	return p.session + ":" + p.path
}

// kind follows links.
func (p place) kind(ctx context.Context, c *client.Client) (api.FileType, error) {
	if p.session != "" {
		info, err := c.Files(p.session).Stat(ctx, p.path)
		if err != nil {
			return "", err
		}
		return info.Type, nil
	}
	info, err := os.Stat(p.String())
	switch {
	case errors.Is(err, os.ErrNotExist):
		return "", localFailure(p.String(), err)
	case err != nil:
		return "", err
	case info.IsDir():
		return api.TypeDirectory, nil
	case info.Mode().IsRegular():
		return api.TypeFile, nil
	}
	return api.TypeOther, nil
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

// putEntry takes one entry of a tree. Its error ends the copy.
type putEntry func(header *tar.Header, content io.Reader) error

// treeSource gives each entry of a tree to put, a folder before what it has.
type treeSource func(put putEntry) error

func copyTree(ctx context.Context, c *client.Client, from, to place, exclude string, report *copyReport) error {
	folder, rename, err := planCopy(ctx, c, from, to)
	if err != nil {
		return err
	}
	report.folder = folder
	source := func(put putEntry) error {
		named := func(header *tar.Header, content io.Reader) error {
			header.Name = cmp.Or(rename, header.Name)
			return put(header, content)
		}
		fail := func(name string, cause *api.Error) { report.add(cmp.Or(rename, name), cause) }
		if from.session == "" {
			return readLocal(from.String(), exclude, named, fail)
		}
		return readSession(ctx, c.Files(from.session), from.path, exclude, named, fail)
	}
	if folder.session == "" {
		return saveLocal(folder.String(), source, report.add)
	}
	return saveInSession(ctx, c.Files(folder.session), folder.path, source, report.add)
}

// planCopy returns the folder that takes the entries and, if the source is one file, its name there.
func planCopy(ctx context.Context, c *client.Client, from, to place) (folder place, name string, err error) {
	source, err := from.kind(ctx, c)
	if err != nil {
		return to, "", err
	}
	if source == api.TypeOther {
		return to, "", fmt.Errorf("%s is neither a file nor a folder. Write - to read stdin", from)
	}
	existing := func() (kind api.FileType) {
		kind, err = to.kind(ctx, c)
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeFileNotFound {
			err = nil
		}
		return kind
	}
	there := existing()
	if base := path.Base(from.path); err == nil && (there == api.TypeDirectory || strings.HasSuffix(to.path, "/")) && base != ".." {
		to.path = path.Join(to.path, base)
		there = existing()
	}
	switch {
	case err != nil:
		return to, "", err
	case there == api.TypeOther:
		return to, "", fmt.Errorf("%s is neither a file nor a folder. Write - for stdout", to)
	case there != "" && there != source:
		return to, "", fmt.Errorf("%s is a %s, so the %s %s cannot take its place", to, there, source, from)
	case source == api.TypeFile:
		return place{to.session, path.Dir(to.path)}, path.Base(to.path), nil
	case from.session == to.session:
		err = refuseNesting(ctx, c, from, to)
	}
	return to, "", err
}

// refuseNesting stops a copy that would go on to copy its own result.
func refuseNesting(ctx context.Context, c *client.Client, from, to place) error {
	session, err := c.GetSession(ctx, from.session)
	if err != nil {
		return err
	}
	full := func(name string) string {
		if !path.IsAbs(name) {
			name = session.Workdir + "/" + name
		}
		return strings.TrimSuffix(path.Clean(name), "/") + "/"
	}
	if strings.HasPrefix(full(to.path), full(from.path)) {
		return fmt.Errorf("%s cannot be copied into itself", from)
	}
	return nil
}
