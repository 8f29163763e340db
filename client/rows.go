package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/sandq/sandq/api"
)

const (
	// chunkBytes is the size at which a request takes no further row.
	chunkBytes = 2 << 20
	// maxInlineRow is the size above which a row's inputs go as blobs. A
	// row that is sent again must be the same job, so it can never change.
	maxInlineRow = 8 << 20
)

// AppendBatch adds rows to an open batch, many to a request, and holds only one
// request's worth at a time. The stdin, files and cases of a large row go as blobs.
//
// It stops at the first row that is refused, or error that rows yields, and some
// of the rows before that stay in the batch. Appending them again changes nothing.
// [Client.CheckBatch] finds bad rows beforehand.
func (c *Client) AppendBatch(ctx context.Context, id string, rows iter.Seq2[api.BatchRow, error]) error {
	return c.inChunks(ctx, `{"rows":[`, rows, func(body []byte) error {
		_, err := c.onBatch(ctx, id, post("/rows", body))
		return err
	}, func(problem api.BatchProblem) error {
		problem.Error.Message = fmt.Sprintf("line %d: %s", problem.Line, problem.Error.Message)
		return problem.Error
	})
}

// CheckBatch passes each row that a batch with these defaults would refuse to
// onProblem, and queues nothing. An error from onProblem ends the call and is
// returned as it is.
func (c *Client) CheckBatch(ctx context.Context, defaults api.BatchDefaults, rows iter.Seq2[api.BatchRow, error], onProblem func(api.BatchProblem) error) error {
	encoded, err := json.Marshal(defaults)
	if err != nil {
		return notJSON("defaults", err)
	}
	return c.inChunks(ctx, `{"defaults":`+string(encoded)+`,"rows":[`, rows, func(body []byte) error {
		found, err := fetch[api.BatchProblems](ctx, c, post("/v1/batches/check", body))
		if err != nil {
			return err
		}
		for _, problem := range found.Problems {
			if problem.Error == nil {
				return c.foreign("sent a problem that has no error")
			}
			if err := onProblem(problem); err != nil {
				return err
			}
		}
		return nil
	}, onProblem)
}

// inChunks sends bodies that start with head and go on with rows. A row that
// cannot be sent goes to refuse, after the rows before it have been sent.
func (c *Client) inChunks(ctx context.Context, head string, rows iter.Seq2[api.BatchRow, error], send func([]byte) error, refuse func(api.BatchProblem) error) error {
	var chunk [][]byte
	size := 0
	flush := func() error {
		if len(chunk) == 0 {
			return nil
		}
		body := append(append([]byte(head), bytes.Join(chunk, []byte(","))...), "]}"...)
		chunk, size = nil, 0
		return send(body)
	}
	for row, err := range rows {
		if err != nil {
			return err
		}
		encoded, err := c.encodeRow(ctx, row, api.MaxRequestBytes-len(head)-len("]}"))
		bad, refused := errors.AsType[badRow](err)
		if err != nil && !refused {
			return err
		}
		if refused || len(chunk) == api.MaxBatchRows || size+len(encoded) > chunkBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		if !refused {
			chunk, size = append(chunk, encoded), size+len(encoded)
			continue
		}
		bad.cause.Details.Line = row.Line
		if err := refuse(api.BatchProblem{Line: row.Line, Error: bad.cause}); err != nil {
			return err
		}
	}
	return flush()
}

// badRow is a fault of one row, and not of the call. It never leaves the package.
type badRow struct{ cause *api.Error }

func (b badRow) Error() string { return b.cause.Error() }

func (c *Client) encodeRow(ctx context.Context, row api.BatchRow, room int) ([]byte, error) {
	job, refusal := marshalJob(row.Job)
	// Large inputs go first, which spares most rows a request for each small file.
	for _, least := range []int{64 << 10, 128} {
		if refusal != nil || len(job) <= maxInlineRow {
			break
		}
		// Moving an input could hide that it is given twice.
		if refusal = row.Job.Validate(); refusal != nil {
			break
		}
		if err := c.moveToBlobs(ctx, &row.Job, least); err != nil {
			return nil, err
		}
		job, refusal = marshalJob(row.Job)
	}
	if refusal != nil {
		return nil, badRow{refusal}
	}
	encoded := fmt.Appendf(nil, `{"line":%d,"job":%s}`, row.Line, job)
	if len(encoded) > room {
		return nil, badRow{tooLarge(len(encoded), room).Suggest("Move the bulk of it into files or stdin, which can go as blobs.")}
	}
	return encoded, nil
}

// moveToBlobs uploads each of the job's inputs that has at least this many bytes.
// The caller's maps and slices are left as they are.
func (c *Client) moveToBlobs(ctx context.Context, job *api.JobRequest, least int) (err error) {
	// move reports whether the content, which is text or data, has become the blob.
	move := func(text *string, data []byte, blob *string) bool {
		if text != nil && *text != "" {
			data = []byte(*text)
		}
		if err != nil || len(data) < least {
			return false
		}
		*blob, err = c.uploadBytes(ctx, data)
		return err == nil
	}
	if move(&job.Stdin, job.StdinBase64, &job.StdinBlob) {
		job.Stdin, job.StdinBase64 = "", nil
	}
	moveFiles := func(files map[string]api.File) map[string]api.File {
		files = maps.Clone(files)
		for name, file := range files {
			if move(file.Text, file.Base64, &file.Blob) {
				files[name] = api.File{Blob: file.Blob, Mode: file.Mode}
			}
		}
		return files
	}
	job.Files, job.Cases = moveFiles(job.Files), slices.Clone(job.Cases)
	for _, program := range []**api.JudgeProgram{&job.Checker, &job.Interactor} {
		if *program != nil {
			*program = new(**program)
			(*program).Files = moveFiles((*program).Files)
		}
	}
	for i := range job.Cases {
		one := &job.Cases[i]
		if move(&one.Stdin, one.StdinBase64, &one.StdinBlob) {
			one.Stdin, one.StdinBase64 = "", nil
		}
		if move(one.Expected, nil, &one.ExpectedBlob) {
			one.Expected = nil
		}
		if move(nil, one.Args, &one.ArgsBlob) {
			one.Args = nil
		}
		if move(nil, one.Returns, &one.ReturnsBlob) {
			one.Returns = nil
		}
		one.Files = moveFiles(one.Files)
	}
	return err
}

func (c *Client) uploadBytes(ctx context.Context, content []byte) (string, error) {
	blob, err := c.UploadBlob(ctx, bytes.NewReader(content), int64(len(content)))
	if e, ok := errors.AsType[*api.Error](err); ok && (e.Code == api.CodeRequestTooLarge || e.Code == api.CodeLimitExceeded) {
		return "", badRow{e}
	}
	if err != nil {
		return "", err
	}
	return blob.Digest, nil
}
