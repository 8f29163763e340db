//go:build linux

package guestfiles

import (
	"cmp"
	"context"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// List implements runner.Files.
func (f Files) List(ctx context.Context, where api.FileSearch, depth int) (api.FileList, error) {
	return f.list(ctx, where, &wire.Search{Depth: depth})
}

// Glob implements runner.Files.
func (f Files) Glob(ctx context.Context, where api.FileSearch, glob string) (api.FileList, error) {
	glob = path.Clean(glob)
	if path.IsAbs(glob) {
		where.Path, glob = "/", cmp.Or(glob[1:], ".")
	}
	return f.list(ctx, where, &wire.Search{Glob: glob})
}

func (f Files) list(ctx context.Context, where api.FileSearch, search *wire.Search) (list api.FileList, err error) {
	list.Files = []api.FileInfo{}
	list.Failed, list.Truncated, err = f.search(ctx, where, search, func(name string, entry wire.Entry) {
		list.Files = append(list.Files, fileInfo(name, entry))
	})
	slices.SortFunc(list.Files, func(a, b api.FileInfo) int { return strings.Compare(a.RawPath(), b.RawPath()) })
	return list, err
}

// Grep implements runner.Files.
func (f Files) Grep(ctx context.Context, grep api.Grep) (result api.GrepResult, err error) {
	pattern := grep.Pattern
	if !grep.Regex {
		pattern = regexp.QuoteMeta(pattern)
	}
	if _, err := regexp.Compile(pattern); err != nil {
		return result, api.Invalid("pattern", "is broken: %.200s", err.Error()).
			Suggest("Write it in UTF-8. A regex has RE2's syntax, without look-around or back-references.")
	}
	if grep.IgnoreCase {
		pattern = "(?i)" + pattern
	}
	result.Matches = []api.GrepMatch{}
	result.Failed, result.Truncated, err = f.search(ctx, grep.FileSearch, &wire.Search{Regexp: pattern, Glob: grep.Glob}, func(name string, entry wire.Entry) {
		result.Matches = append(result.Matches, api.GrepMatch{
			FilePath: api.NewFilePath(name), Line: entry.Line, Text: strings.ToValidUTF8(entry.Text, "\uFFFD"),
			TextTruncated: entry.Clipped, Binary: entry.Binary,
		})
	})
	return result, err
}

// search gives each result a path that starts with the search's own, so that it can be used in another call.
func (f Files) search(ctx context.Context, where api.FileSearch, search *wire.Search, found func(string, wire.Entry)) ([]api.FileFailure, bool, error) {
	top := cmp.Or(where.Path, ".")
	search.Exclude, search.Limit = where.Exclude, cmp.Or(where.Limit, api.DefaultFileResults)
	failed := []api.FileFailure{}
	end, err := f.callForResults(ctx, &wire.FileCall{Timeout: searchTimeout, Search: search}, top, nil, 2*search.Limit, func(entry wire.Entry) {
		if name := path.Join(top, entry.Path); entry.Fault != nil {
			failed = append(failed, fileFailure(name, entry.Fault))
		} else {
			found(name, entry)
		}
	})
	return failed, end.Clipped, err
}

// callForResults makes a call whose answer is up to limit entries, and returns the one that closes them.
func (f Files) callForResults(ctx context.Context, call *wire.FileCall, name string, send func(io.Writer) error, limit int, use func(wire.Entry)) (end wire.Entry, err error) {
	bytesLeft := maxListBytes
	err = f.callForEntries(ctx, call, name, send, func(entry wire.Entry, _ io.Reader) error {
		bytesLeft -= len(entry.Path) + len(entry.Target) + len(entry.Text)
		switch {
		case end.Kind != "" || entry.Length > 0 || bytesLeft < 0 || limit == 0 && entry.Kind != wire.KindEnd:
			return errTooMuch
		case entry.Kind == wire.KindEnd:
			end = entry
		default:
			limit--
			use(entry)
		}
		return nil
	})
	if err == nil && end.Kind == "" {
		err = errNoAnswer
	}
	return end, err
}

func fileFailure(name string, fault *wire.FileFault) api.FileFailure {
	return api.FileFailure{FilePath: api.NewFilePath(name), Error: fileError(name, fault)}
}
