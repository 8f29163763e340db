//go:build linux

package guestfiles

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"path"
	"path/filepath"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

var tarTypes = map[wire.Kind]byte{wire.KindFile: tar.TypeReg, wire.KindDir: tar.TypeDir, wire.KindSymlink: tar.TypeSymlink}

// Pack implements runner.Files.
func (f Files) Pack(ctx context.Context, name string, how runner.Packing, w io.Writer) error {
	archive, left := tar.NewWriter(w), cmp.Or(how.MaxBytes, math.MaxInt64)
	call := &wire.FileCall{Pack: &wire.Pack{Exclude: how.Exclude, Limit: left}}
	err := f.callForEntries(ctx, call, name, nil, func(entry wire.Entry, content io.Reader) error {
		if entry.Path == "." && entry.Kind != wire.KindDir {
			entry.Path = path.Base(name)
		}
		flag, known := tarTypes[entry.Kind]
		left -= entry.Length
		switch {
		case left < 0 || !filepath.IsLocal(entry.Path) || entry.Length > 0 && (entry.Fault != nil || flag != tar.TypeReg):
			return errTooMuch
		case entry.Fault != nil && !how.KeepGoing:
			return fileError(path.Join(name, entry.Path), entry.Fault)
		case entry.Fault != nil:
			note, _ := json.Marshal(fileFailure(entry.Path, entry.Fault))
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{api.TarFailureRecord: string(note)}})
		case !known:
			return errTooMuch
		case flag == tar.TypeDir:
			entry.Path += "/"
		}
		err := archive.WriteHeader(&tar.Header{
			Format: tar.FormatPAX, Typeflag: flag, Name: entry.Path, Linkname: entry.Target, Size: entry.Length,
			Mode: int64(entry.Mode & 0o777), Uid: int(entry.UID), Gid: int(entry.GID), ModTime: modified(entry),
		})
		if err == nil && entry.Length > 0 {
			_, err = io.Copy(archive, content)
		}
		return err
	})
	if err != nil {
		return withLimit(err, how.MaxBytes)
	}
	return archive.Close()
}

var entryKinds = map[byte]wire.Kind{
	tar.TypeReg: wire.KindFile, tar.TypeGNUSparse: wire.KindFile, tar.TypeCont: wire.KindFile,
	tar.TypeDir: wire.KindDir, tar.TypeSymlink: wire.KindSymlink, tar.TypeLink: wire.KindHardLink,
}

// Unpack implements runner.Files.
func (f Files) Unpack(ctx context.Context, name string, r io.Reader) (api.TreeReport, error) {
	report := api.TreeReport{Failed: []api.FileFailure{}}
	send := func(w io.Writer) error { return sendArchive(w, archiveReader{tar.NewReader(r)}) }
	end, err := f.callForResults(ctx, &wire.FileCall{Unpack: true}, name, send, wire.MaxFailures, func(entry wire.Entry) {
		report.Failed = append(report.Failed, fileFailure(entry.Path, cmp.Or(entry.Fault, new(wire.FileFault))))
	})
	report.Saved, report.Truncated = end.Size, end.Clipped
	return report, err
}

func sendArchive(w io.Writer, archive archiveReader) error {
	buffer := make([]byte, 64<<10)
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath): // the guest judges paths
			return badArchive(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		entry := wire.Entry{
			Kind: entryKinds[header.Typeflag], Path: header.Name, Target: header.Linkname, Mode: uint32(header.Mode & 0o777),
			Seconds: header.ModTime.Unix(), Nanos: int64(header.ModTime.Nanosecond()),
		}
		if max(len(entry.Path), len(entry.Target)) > api.MaxPathBytes {
			fault := &wire.FileFault{Problem: wire.Invalid, Reason: "its name or its link is too long"}
			entry = wire.Entry{Path: entry.Path[:min(len(entry.Path), api.MaxPathBytes)], Fault: fault}
		}
		if entry.Kind == wire.KindFile {
			entry.Length = header.Size
		}
		if err := wire.WriteEntry(w, entry); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(w, io.LimitReader(archive, entry.Length), buffer); err != nil {
			return err
		}
	}
}

// archiveReader blames the archive for what goes wrong in reading it.
type archiveReader struct{ *tar.Reader }

func (r archiveReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = badArchive(err)
	}
	return n, err
}

func badArchive(err error) error {
	return api.NewError(api.CodeInvalidRequest, "the body is not a whole tar archive: %.200s", err.Error()).
		Suggest("Send all of a tar archive, plain or gzipped. The entries before the fault were saved.")
}
