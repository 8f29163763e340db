package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func jobOutputsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "outputs ID", Short: "List or save the files that a job left", Args: oneID("job")}
	dir := cmd.Flags().String("output-dir", "", "save the files under `FOLDER`")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		job, err := c.Get(cmd.Context(), args[0])
		switch {
		case err != nil:
			return err
		case !job.Status.Final():
			return fmt.Errorf("job %s is still %s, and its outputs are collected when it ends", job.ID, job.Status)
		case *dir != "":
			return saveOutputs(cmd.Context(), c, out, job.Outputs, *dir)
		}
		rows := [][]string{{"PATH", "BYTES", "MODE", "BLOB"}}
		for _, name := range slices.Sorted(maps.Keys(job.Outputs)) {
			if artifact := job.Outputs[name]; artifact.Error != nil || artifact.Size == nil {
				rows = append(rows, []string{name, "-", "-", fmt.Sprint("not collected: ", artifact.Error)})
			} else {
				rows = append(rows, []string{name, strconv.FormatInt(*artifact.Size, 10), artifact.Mode, artifact.Blob})
			}
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

// saveOutputs saves each artifact that it can, and notes the others. A path that
// the job did not leave is part of its result, and no error.
func saveOutputs(ctx context.Context, c *client.Client, out *console, outputs map[string]api.Artifact, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	// The job chose the names. No ".." and no link leads out of a root.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var saved []fs.FileInfo
	failed := 0
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		artifact := outputs[name]
		if artifact.Error != nil {
			out.note("output %s was not collected: %v", name, artifact.Error)
			continue
		}
		local := filepath.Clean(strings.TrimLeft(name, "/"))
		// Two names can be one file here: /a and a, or A and a where case is ignored.
		info, err := root.Lstat(local)
		if err == nil && slices.ContainsFunc(saved, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			err = errors.New("another output has the same path here")
		} else {
			info, err = saveArtifact(ctx, c, root, local, artifact)
		}
		if err != nil {
			failed++
			out.note("output %s was not saved: %v", name, err)
			continue
		}
		saved = append(saved, info)
	}
	out.note("saved %s in %s", plural(len(saved), "file"), dir)
	if failed > 0 {
		return fmt.Errorf("%s could not be saved. \"sandq job outputs\" can try again", plural(failed, "output"))
	}
	return nil
}

// saveArtifact gives name its whole content, or leaves it as it was.
func saveArtifact(ctx context.Context, c *client.Client, root *os.Root, name string, artifact api.Artifact) (fs.FileInfo, error) {
	mode, ok := api.File{Mode: artifact.Mode}.Permissions()
	if !ok {
		return nil, fmt.Errorf("its mode, %s, is not plain permission bits", api.Quote(artifact.Mode))
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return nil, err
	}
	content, err := c.OpenBlob(ctx, artifact.Blob)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	partial := filepath.Join(filepath.Dir(name), ".sandq-"+api.NewID())
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(mode))
	if err != nil {
		return nil, err
	}
	defer root.Remove(partial)
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if err := root.Rename(partial, name); err != nil {
		return nil, err
	}
	return root.Lstat(name)
}
