//go:build linux

package executor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

const collectTimeout = 10 * time.Minute

// artifacts are the files that a job's outputs matched. They wait on the worker's
// disk, so that the sandbox is free while they are stored.
type artifacts struct {
	byPath map[string]api.Artifact
	spool  *os.File
	// offsets say where in the spool each digest starts, and size is the bytes there.
	offsets map[string]int64
	size    int64
}

// collect lists every failure under its path. Its error means that the sandbox may be broken.
func collect(ctx context.Context, files runner.Files, globs []string, dir string) (a *artifacts, err error) {
	ctx, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	a = &artifacts{byPath: map[string]api.Artifact{}, offsets: map[string]int64{}}
	a.spool, err = os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	for _, glob := range globs {
		if err == nil {
			err = a.collectGlob(ctx, files, glob)
		}
		if err != nil {
			a.fail(glob, api.NewError(api.CodeSandboxLost, "%s was not collected: %v", api.Quote(glob), err))
		}
	}
	return a, err
}

func (a *artifacts) fail(name string, why *api.Error) {
	if !utf8.ValidString(name) {
		name = strconv.Quote(name)
	}
	a.byPath[name] = api.Artifact{Error: why}
}

func (a *artifacts) collectGlob(ctx context.Context, files runner.Files, glob string) error {
	found, err := files.Match(ctx, glob, api.MaxArtifacts)
	if err != nil {
		return err
	}
	if len(found.Paths)+len(found.Unsearched) == 0 && !found.More {
		a.fail(glob, api.NewError(api.CodeFileNotFound, "no file matches %s", api.Quote(glob)))
	}
	room := func() bool {
		found.More = found.More || len(a.byPath) >= api.MaxArtifacts
		return len(a.byPath) < api.MaxArtifacts
	}
	for _, name := range found.Paths {
		if _, seen := a.byPath[name]; !seen && room() {
			if err := a.collectFile(ctx, files, name); err != nil {
				return err
			}
		}
	}
	for name, why := range found.Unsearched {
		if room() {
			a.fail(name, why)
		}
	}
	if found.More {
		a.fail(glob, api.NewError(api.CodeLimitExceeded, "not all of %s was collected: the job has more than %d outputs, or the search took too long", api.Quote(glob), api.MaxArtifacts).
			Limit(api.MaxArtifacts).Suggest("Use a narrower glob, or put the files in one archive."))
	}
	return nil
}

func (a *artifacts) collectFile(ctx context.Context, files runner.Files, name string) error {
	if !utf8.ValidString(name) {
		a.fail(name, api.NewError(api.CodeFileUnreadable, "the name %s is not UTF-8", api.Quote(name)))
		return nil
	}
	sum, spool := sha256.New(), io.NewOffsetWriter(a.spool, a.size)
	mode, err := files.ReadFile(ctx, name, api.MaxArtifactBytes-a.size, io.MultiWriter(spool, sum))
	if why, ok := errors.AsType[*api.Error](err); ok {
		if why.Code == api.CodeFileTooLarge {
			why = api.NewError(why.Code, "with %s, the job's outputs would pass their limit of %d bytes", api.Quote(name), api.MaxArtifactBytes).Limit(api.MaxArtifactBytes)
		}
		a.fail(name, why)
		return nil
	}
	if err != nil {
		return err
	}
	size, _ := spool.Seek(0, io.SeekCurrent) // fails only for a bad argument
	digest := api.FormatDigest(sum.Sum(nil))
	a.byPath[name] = api.Artifact{Blob: digest, Size: &size, Mode: fmt.Sprintf("%04o", mode)}
	a.offsets[digest] = a.size
	a.size += size
	return nil
}

// store turns the files into blobs.
func (a *artifacts) store(put func(digest string, content *io.SectionReader) *api.Error) {
	defer a.spool.Close()
	failures := map[string]*api.Error{}
	for name, file := range a.byPath {
		if file.Blob == "" {
			continue
		}
		failure, tried := failures[file.Blob]
		if !tried {
			failure = put(file.Blob, io.NewSectionReader(a.spool, a.offsets[file.Blob], *file.Size))
			failures[file.Blob] = failure
		}
		if failure != nil {
			a.fail(name, failure)
		}
	}
}
