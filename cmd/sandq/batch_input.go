package main

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/jsonl"
	"github.com/sandq/sandq/internal/strictjson"
)

// batchInput is a batch file that has been read to its end. Its jobs wait in a
// temporary file, so what is sent is what was checked, whatever becomes of the file.
type batchInput struct {
	name  string
	rows  []inputRow
	spool *os.File
	// digest is the same for all files that have the same jobs on the same lines,
	// under the same defaults. Resuming depends on it, so it can never change.
	digest string
}

type inputRow struct {
	jsonl.Place
	// size is that of its job in the spool.
	size    int
	invalid bool
}

// readBatch calls onInvalid for each row that is wrong whatever its template.
func readBatch(name string, file io.Reader, defaults api.BatchDefaults, onInvalid func(jsonl.Place, *api.Error)) (_ *batchInput, err error) {
	in := &batchInput{name: name}
	if in.spool, err = namelessFile(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = in.spool.Close()
		}
	}()
	spool, sum := bufio.NewWriter(in.spool), sha256.New()
	settings, err := canonical(defaults)
	if err != nil {
		return nil, err
	}
	sum.Write(settings)
	for row, err := range jsonl.Rows(file) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		job, refusal := parseRow(row.JSON)
		if refusal != nil {
			in.rows = append(in.rows, inputRow{Place: row.Place, invalid: true})
			onInvalid(row.Place, refusal)
			continue
		}
		data, err := canonical(job)
		if err != nil {
			return nil, err
		}
		in.rows = append(in.rows, inputRow{Place: row.Place, size: len(data)})
		fmt.Fprintf(sum, "\n%d ", row.Line)
		sum.Write(data)
		_, _ = spool.Write(data) // Flush has the error
	}
	if err := spool.Flush(); err != nil {
		return nil, fmt.Errorf("copy %s: %w. Set TMPDIR to a folder with more room", name, err)
	}
	in.digest = hex.EncodeToString(sum.Sum(nil))
	return in, nil
}

func parseRow(text []byte) (*api.JobRequest, *api.Error) {
	job := new(api.JobRequest)
	if err := strictjson.Decode(text, job); err != nil {
		if err.Code == api.CodeMalformedJSON && err.Suggestion == api.NewError(err.Code, "").Suggestion {
			err.Suggestion = "Write each job as one JSON object on one line, in UTF-8."
		}
		return nil, err
	}
	if job.ID != "" {
		return nil, api.Invalid("id", "is set, but a row's id derives from its batch and line").Suggest("Put it in name, which the result repeats.")
	}
	return job, job.Validate()
}

// canonical returns the JSON of RFC 8785, which the order of a struct's fields
// does not affect.
func canonical(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	value := jsontext.Value(data)
	err = value.Canonicalize()
	return value, err
}

// row returns the row of a line, or nil.
func (in *batchInput) row(line int64) *inputRow {
	i, found := slices.BinarySearchFunc(in.rows, line, func(row inputRow, line int64) int { return cmp.Compare(row.Line, line) })
	if !found {
		return nil
	}
	return &in.rows[i]
}

// namelessFile returns a temporary file that is freed however sandq ends.
func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "sandq-")
	if err != nil {
		return nil, fmt.Errorf("%w. Set TMPDIR to a folder that you may write in", err)
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
