package treecopy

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

// readSession gives put each entry of a tree in a session.
func readSession(ctx context.Context, files client.Files, name, exclude string, put putEntry, fail outcomeFunc) error {
	body, err := files.OpenTree(ctx, name, client.TreeOptions{Exclude: exclude, KeepGoing: true})
	if err != nil {
		return err
	}
	defer body.Close()
	archive := tar.NewReader(body)
	for {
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
		var err error
		sent, err = writeArchive(w, source)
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
	return reportUpload(sent, report, outcome)
}

// writeArchive writes a tree as a tar archive, and returns the names of its entries.
func writeArchive(w io.Writer, source treeSource) (names []string, _ error) {
	buffered := bufio.NewWriterSize(w, 64<<10)
	archive := tar.NewWriter(buffered)
	err := source(func(header *tar.Header, content io.Reader) error {
		names = append(names, header.Name)
		header.Format = tar.FormatPAX
		if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
			return err
		}
		_, err := io.CopyN(archive, content, header.Size)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%s shrank while it was being read", api.Quote(header.Name))
		}
		return err
	})
	if err != nil {
		return names, err
	}
	return names, errors.Join(archive.Close(), buffered.Flush())
}

// reportUpload gives each entry that the session tried its outcome. The session's
// report counts the saved entries, and lists the failed ones in the order of sending.
func reportUpload(sent []string, report *api.TreeReport, outcome outcomeFunc) error {
	failed := report.Failed
	tried := max(0, int(report.Saved)) + len(failed)
	for _, name := range sent[:min(len(sent), tried)] {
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
