package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandq/sandq/client"
)

func imageCommand() *cobra.Command {
	return group("image", "Share images with the fleet, without a registry", imageImportCommand(), imageListCommand(), imageRemoveCommand())
}

func wantArgs(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageError(cmd, "give %s", what)
		}
		return nil
	}
}

func imageImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import NAME [FILE]", Short: "Share the output of \"docker save\", or an OCI archive",
		Long: "Share an image with the whole fleet, in place of any of that name, and print the name that templates and jobs use.\n" +
			"Without FILE, or with -, the archive comes from stdin. It may be compressed with gzip or zstd.",
		Example: "  docker save app:1 | sandq image import app:1",
		Args:    wantArgs(1, 2, "a NAME, and a FILE unless the archive is on stdin"),
	}
	asJSON := cmd.Flags().Bool("json", false, "print the image as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		source := cmd.InOrStdin()
		if len(args) == 2 && args[1] != "-" {
			file, err := os.Open(args[1])
			if err != nil {
				return err
			}
			defer file.Close()
			source = file
		} else if file, ok := source.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			return usageError(cmd, "give a FILE after the NAME, or pipe an archive in")
		}
		archive, done, err := rereadable(source)
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		defer done()
		img, err := c.ImportImage(cmd.Context(), args[0], archive, archive.Size())
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(img)
		}
		_, err = fmt.Fprintln(out.stdout, printable(img.Name))
		return err
	})
	return cmd
}

// rereadable copies all but a regular file to disk, so that an upload can be tried again.
func rereadable(source io.Reader) (_ *io.SectionReader, done func(), err error) {
	if file, ok := source.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return io.NewSectionReader(file, 0, info.Size()), func() {}, nil
		}
	}
	spool, err := os.CreateTemp("", "sandq-image")
	if err != nil {
		return nil, nil, err
	}
	unlinked := os.Remove(spool.Name()) == nil // Windows refuses that while it is open
	done = func() {
		_ = spool.Close()
		if !unlinked {
			_ = os.Remove(spool.Name())
		}
	}
	size, err := io.Copy(spool, source)
	if err != nil {
		done()
		return nil, nil, err
	}
	return io.NewSectionReader(spool, 0, size), done, nil
}

func imageListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List imported images", Args: wantArgs(0, 0, "no argument")}
	asJSON := cmd.Flags().Bool("json", false, "print each image as one line of JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		images, err := c.ListImages(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printEach(out, images)
		}
		rows := [][]string{{"NAME", "SIZE", "PLATFORMS", "IMPORTED", "ARCHIVE"}}
		for _, img := range images {
			rows = append(rows, []string{img.Name, mebibytes(img.Size), strings.Join(img.Platforms, ","), localTime(img.ImportedAt), fmt.Sprintf("%.19s", img.Archive)})
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

func imageRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NAME", Aliases: []string{"rm"}, Short: "Remove an imported image; accepted jobs and live sessions keep it",
		Args: wantArgs(1, 1, "one NAME"),
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, _ *console) error {
		_, err := c.RemoveImage(cmd.Context(), args[0])
		return err
	})
	return cmd
}
