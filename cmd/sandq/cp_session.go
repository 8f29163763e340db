package main

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func readSession(ctx context.Context, files client.Files, name, exclude string, put putEntry, fail outcomeFunc) error {
	body, err := files.OpenTree(ctx, name, client.TreeOptions{Exclude: exclude, KeepGoing: true})
	if err != nil {
		return err
	}
	defer body.Close()
	for archive := tar.NewReader(body); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath): // whoever saves it judges its path
			return err
		case header.Typeflag != tar.TypeXGlobalHeader:
			if err := put(header, archive); err != nil {
				return err
			}
			continue
		}
		var failure api.FileFailure
		if json.Unmarshal([]byte(header.PAXRecords[api.TarFailureRecord]), &failure) == nil && failure.Error != nil {
			fail(failure.RawPath(), failure.Error)
		}
	}
}

var errUploadEnded = errors.New("the upload has ended")

// saveInSession reports on the entries at the end, when the session has said which failed.
func saveInSession(ctx context.Context, files client.Files, folder string, source treeSource, outcome outcomeFunc) error {
	r, w := io.Pipe()
	var sent []string
	packed := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 64<<10)
		archive := tar.NewWriter(buffered)
		err := source(func(header *tar.Header, content io.Reader) error {
			sent, header.Format = append(sent, header.Name), tar.FormatPAX
			if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
				return err
			}
			_, err := io.CopyN(archive, content, header.Size)
			if errors.Is(err, io.EOF) {
				return fmt.Errorf("%s shrank while it was being read", api.Quote(header.Name))
			}
			return err
		})
		if err == nil {
			err = errors.Join(archive.Close(), buffered.Flush())
		}
		_ = w.CloseWithError(err)
		packed <- err
	}()
	report, err := files.UploadTree(ctx, folder, r)
	_ = r.CloseWithError(errUploadEnded)
	if cause := <-packed; cause != nil && !errors.Is(cause, errUploadEnded) {
		err = cause
	}
	if err != nil {
		return fmt.Errorf("the copy stopped, and each file is either whole or as it was: %w", err)
	}
	failed := report.Failed
	for _, name := range sent[:min(len(sent), max(0, int(report.Saved))+len(failed))] {
		var cause *api.Error
		if len(failed) > 0 && failed[0].RawPath() == name {
			cause, failed = failed[0].Error, failed[1:]
		}
		outcome(name, cause)
	}
	for _, failure := range failed {
		outcome(failure.RawPath(), failure.Error)
	}
	if report.Truncated {
		return errors.New("the copy stopped after the last failure above, and the rest was not tried")
	}
	return nil
}
