package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/sandq/sandq/api"
)

// FileReader is the content of a file. It ends with io.EOF only if it is whole.
// It does not resume after a break, since the file may have changed.
type FileReader struct {
	io.ReadCloser
	// Size is that of the whole file, and Offset is where the content starts in it.
	Size, Offset int64
	// Mode has permission bits in octal.
	Mode string
}

// Open streams a file, or a part of it. The caller must close the reader.
func (f Files) Open(ctx context.Context, path string, part api.FileRange) (*FileReader, error) {
	r, err := f.readRequest(path, part)
	if err != nil {
		return nil, err
	}
	body, err := f.download(ctx, r)
	if err != nil {
		return nil, err
	}
	header := body.response.Header
	file := &FileReader{ReadCloser: body, Mode: header.Get(api.FileModeHeader)}
	if file.Size, err = strconv.ParseInt(header.Get(api.FileSizeHeader), 10, 64); err == nil {
		file.Offset, err = strconv.ParseInt(header.Get(api.FileOffsetHeader), 10, 64)
	}
	if err != nil {
		_ = body.Close()
		return nil, f.client.foreign("sent a file without its size")
	}
	return file, nil
}

// TreeOptions say what goes into a tree's archive.
type TreeOptions struct {
	// Exclude is a glob of what to leave out.
	Exclude string
	// MaxBytes, unless 0, bounds the content of all files together.
	MaxBytes int64
	// KeepGoing turns each file that cannot be sent into a global header with the
	// record api.TarFailureRecord. Without it, the first such file ends the archive with an error.
	KeepGoing bool
}

// OpenTree streams a tar archive: of a folder as "./" and all below it, or of a
// file under its own name. The caller must close the reader.
func (f Files) OpenTree(ctx context.Context, path string, options TreeOptions) (io.ReadCloser, error) {
	r, err := f.request(http.MethodGet, "/tar", fileQuery{"path": path, "exclude": options.Exclude, "max_bytes": options.MaxBytes, "keep_going": options.KeepGoing})
	if err != nil {
		return nil, err
	}
	body, err := f.download(ctx, r)
	if err != nil {
		return nil, err
	}
	return body, nil
}

func (f Files) download(ctx context.Context, r request) (d download, _ error) {
	d.ctx = ctx
	err := f.client.retry(ctx, func(func()) (err error) {
		d.reply, err = f.client.send(ctx, r)
		return err
	})
	return d, err
}

type download struct {
	*reply
	ctx context.Context
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.reply.Read(p)
	if _, broke := errors.AsType[*transient](err); broke {
		if err = d.ctx.Err(); err == nil {
			err = api.NewError(api.CodeCallInterrupted, "the download broke off").
				Suggest("Read it again. A file that shrinks or cannot be read also ends a download.")
		}
	}
	return n, err
}

// Upload is WriteFile for content of any length. It makes one try, as content
// cannot be read twice, and a Read of content may outlast a try that fails.
func (f Files) Upload(ctx context.Context, path string, content io.Reader, options WriteOptions) (*api.FileInfo, error) {
	return putStream[api.FileInfo](ctx, f, "", "application/octet-stream", content, fileQuery{"path": path, "mode": options.Mode})
}

// UploadTree saves a tar archive, plain or gzipped, below a folder. Entries that
// fail are in the report, and are no error. Like Upload, it makes one try.
func (f Files) UploadTree(ctx context.Context, path string, archive io.Reader) (*api.TreeReport, error) {
	return putStream[api.TreeReport](ctx, f, "/tar", "application/x-tar", archive, fileQuery{"path": path})
}

func putStream[T any](ctx context.Context, f Files, route, mediaType string, content io.Reader, query fileQuery) (*T, error) {
	r, err := f.request(http.MethodPut, route, query)
	if err != nil {
		return nil, err
	}
	r.header = http.Header{"Content-Type": {mediaType}}
	data, err := f.client.sendStream(ctx, r, content)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if failure, ok := errors.AsType[*transient](err); ok {
		return nil, failure.cause
	}
	if err != nil {
		return nil, err
	}
	var v T
	if err := json.Unmarshal(data, &v); err != nil {
		return nil, f.client.foreign("sent a reply that is not sandq's JSON: %v", err)
	}
	return &v, nil
}

// sendStream is send for a body of unknown length, and returns all of the reply.
func (c *Client) sendStream(ctx context.Context, r request, content io.Reader) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	req, err := c.build(ctx, r, nil)
	if err != nil {
		return nil, err
	}
	source := &streamSource{ctx: ctx, content: content, silence: c.config.StallTimeout + r.slack}
	source.watchdog = time.AfterFunc(source.silence, func() { cancel(errStalled) })
	defer source.watchdog.Stop()
	req.Body = io.NopCloser(source)
	response, err := c.http.Do(req) //nolint:bodyclose // the reply's Close does it
	if err != nil {
		return nil, c.transportError(err)
	}
	c.reached.Store(true)
	body := &reply{client: c, response: response, cancel: cancel}
	defer body.Close()
	if response.StatusCode/100 != 2 {
		return nil, c.refusal(body)
	}
	return io.ReadAll(body)
}

// streamSource reads the caller's content. The time that takes is not a stall.
type streamSource struct {
	ctx      context.Context
	content  io.Reader
	watchdog *time.Timer
	silence  time.Duration
}

func (s *streamSource) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	s.watchdog.Stop()
	defer s.watchdog.Reset(s.silence)
	n, err := s.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // an error that wraps EOF is no end
		err = sourceError{err}
	}
	return n, err
}
