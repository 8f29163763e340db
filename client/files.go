package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/sandq/sandq/api"
)

// fileSlack is a worker's time to wake a session, and to search or remove a large tree.
const fileSlack = sandboxSlack + 2*time.Minute

// Files reaches the files of a session, as its user. A relative path starts at
// the working folder. Each call wakes a paused session.
//
// Append, Move and Remove must not happen twice, so they end with
// call_interrupted if their reply is lost.
type Files struct {
	client  *Client
	session string
}

// Files returns the files of a session. It makes no request.
func (c *Client) Files(sessionID string) Files { return Files{c, sessionID} }

// WriteOptions are the settings of a write.
type WriteOptions struct {
	// Mode has permission bits in octal. The default is those of the file that is replaced, or "0644".
	Mode string
}

// ReadFile returns a file, or a part of it.
func (f Files) ReadFile(ctx context.Context, path string, part api.FileRange) (data []byte, _ error) {
	r, err := f.readRequest(path, part)
	if err != nil {
		return nil, err
	}
	err = f.client.retry(ctx, func(func()) error {
		reply, err := f.client.send(ctx, r)
		if err != nil {
			return err
		}
		defer reply.Close()
		data, err = io.ReadAll(reply)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// WriteFile gives a file all of its new content at once, and makes its folders.
func (f Files) WriteFile(ctx context.Context, path string, data []byte, options WriteOptions) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetch[api.FileInfo], http.MethodPut, "", data, fileQuery{"path": path, "mode": options.Mode})
}

// Append adds to the end of a file, which it makes if it is missing.
func (f Files) Append(ctx context.Context, path string, data []byte) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetchOnce[api.FileInfo], http.MethodPost, "/append", data, fileQuery{"path": path})
}

// Stat describes a file, or the one that a link leads to.
func (f Files) Stat(ctx context.Context, path string) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetch[api.FileInfo], http.MethodGet, "/stat", nil, fileQuery{"path": path, "follow": true})
}

// Lstat describes a file or a link.
func (f Files) Lstat(ctx context.Context, path string) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetch[api.FileInfo], http.MethodGet, "/stat", nil, fileQuery{"path": path})
}

// Mkdir makes a folder and its parents, unless it exists. The default mode is "0755".
func (f Files) Mkdir(ctx context.Context, path string, options WriteOptions) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetch[api.FileInfo], http.MethodPost, "/mkdir", nil, fileQuery{"path": path, "mode": options.Mode})
}

// Move gives a file or a folder the path to. With overwrite it replaces a file or an empty folder there.
func (f Files) Move(ctx context.Context, path, to string, overwrite bool) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetchOnce[api.FileInfo], http.MethodPost, "/move", nil, fileQuery{"path": path, "to": to, "overwrite": overwrite})
}

// Remove removes a file, a link or an empty folder, or with recursive any folder.
func (f Files) Remove(ctx context.Context, path string, recursive bool) (*api.FileInfo, error) {
	return fileCall(ctx, f, fetchOnce[api.FileInfo], http.MethodDelete, "", nil, fileQuery{"path": path, "recursive": recursive})
}

// List describes what a folder has, down to depth levels. A depth of 0 is 1.
func (f Files) List(ctx context.Context, where api.FileSearch, depth int) (*api.FileList, error) {
	return fileCall(ctx, f, fetch[api.FileList], http.MethodGet, "/list", nil, fileQuery{"depth": int64(depth)}.in(where))
}

// Glob describes the files and folders whose paths match, such as "src/**/*.py".
func (f Files) Glob(ctx context.Context, where api.FileSearch, pattern string) (*api.FileList, error) {
	return fileCall(ctx, f, fetch[api.FileList], http.MethodGet, "/glob", nil, fileQuery{"pattern": pattern}.in(where))
}

// Grep finds lines in a file, or in the files below a folder.
func (f Files) Grep(ctx context.Context, grep api.Grep) (*api.GrepResult, error) {
	query := fileQuery{"pattern": grep.Pattern, "regex": grep.Regex, "ignore_case": grep.IgnoreCase, "glob": grep.Glob}
	return fileCall(ctx, f, fetch[api.GrepResult], http.MethodGet, "/grep", nil, query.in(grep.FileSearch))
}

// fileQuery has strings, int64s and bools. Those that are zero are not sent.
type fileQuery map[string]any

func (q fileQuery) in(where api.FileSearch) fileQuery {
	q["path"], q["exclude"], q["limit"] = where.Path, where.Exclude, int64(where.Limit)
	return q
}

func (f Files) request(method, route string, query fileQuery) (request, error) {
	path, err := sessionPath(f.session)
	r := request{method: method, path: path + "/files" + route, query: url.Values{}, slack: fileSlack}
	for name, value := range query {
		if value != "" && value != int64(0) && value != false {
			r.query.Set(name, fmt.Sprint(value))
		}
	}
	return r, err
}

func (f Files) readRequest(path string, part api.FileRange) (request, error) {
	return f.request(http.MethodGet, "", fileQuery{
		"path": path, "offset": part.Offset, "length": part.Length, "first_line": part.FirstLine, "lines": part.Lines, "max_bytes": part.MaxBytes,
	})
}

func fileCall[T any](ctx context.Context, f Files, how func(context.Context, *Client, request) (*T, error), method, route string, body []byte, query fileQuery) (*T, error) {
	r, err := f.request(method, route, query)
	if err != nil {
		return nil, err
	}
	if len(body) > 0 {
		r.body, r.size, r.header = bytes.NewReader(body), int64(len(body)), http.Header{"Content-Type": {"application/octet-stream"}}
	}
	return how(ctx, f.client, r)
}
