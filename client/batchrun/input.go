package batchrun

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
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/jsonl"
	"github.com/sandq/sandq/internal/strictjson"
)

// input is a batch file that has been read to its end. Its jobs wait in a
// temporary file, so what is sent is what was checked, whatever becomes of the file.
type input struct {
	name  string
	rows  []inputRow
	spool *os.File
	// digest is the same for all files that have the same jobs on the same lines,
	// under the same defaults. Resuming depends on it, so it can never change.
	digest string
	// source is that digest for the whole file. The two differ in a rerun.
	source string
	// invalid counts the rows that have been rejected. notify hears of each.
	invalid int
	notify  func(Event)
}

type inputRow struct {
	jsonl.Place
	// size is the length of its job in the spool.
	size    int
	invalid bool
}

// readInput rejects each row that is wrong whatever its template. chosen is nil except in a rerun.
func readInput(name string, file io.Reader, defaults api.BatchDefaults, chosen *choice, notify func(Event)) (*input, error) {
	spool, err := hostfs.NamelessFile()
	if err != nil {
		return nil, err
	}
	in := &input{name: name, spool: spool, notify: notify}
	if err := in.read(file, defaults, chosen); err != nil {
		_ = spool.Close()
		return nil, err
	}
	return in, nil
}

func (in *input) read(file io.Reader, defaults api.BatchDefaults, chosen *choice) error {
	spool, sum := bufio.NewWriter(in.spool), sha256.New()
	settings, err := canonical(defaults)
	if err != nil {
		return err
	}
	sum.Write(settings)
	for row, err := range jsonl.Rows(file) {
		if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
		job, cause := parseRow(row.JSON)
		if cause != nil {
			if chosen.takes(row.Line) {
				in.rows = append(in.rows, inputRow{Place: row.Place})
				in.reject(&in.rows[len(in.rows)-1], cause)
			}
			continue
		}
		data, err := canonical(job)
		if err != nil {
			return err
		}
		fmt.Fprintf(sum, "\n%d ", row.Line)
		sum.Write(data)
		if !chosen.takes(row.Line) {
			continue
		}
		if chosen != nil {
			chosen.replaceLimits(job)
		}
		// The canonical form would sort the keys in a call's arguments, whose order the function can see.
		if chosen != nil || job.Call != "" {
			if data, err = json.Marshal(job); err != nil {
				return err
			}
		}
		in.rows = append(in.rows, inputRow{Place: row.Place, size: len(data)})
		_, _ = spool.Write(data) // Flush has the error
	}
	if err := spool.Flush(); err != nil {
		return fmt.Errorf("copy %s: %w. Set TMPDIR to a folder with more room", in.name, err)
	}
	in.source = hex.EncodeToString(sum.Sum(nil))
	in.digest = in.source
	if chosen == nil {
		return nil
	}
	if in.source != chosen.earlier.Source {
		return fmt.Errorf("%s, or the variables given with it, differ from those of the run that wrote %s. Give the same ones", in.name, chosen.Results)
	}
	in.digest, err = chosen.digest()
	return err
}

func parseRow(text []byte) (*api.JobRequest, *api.Error) {
	job := new(api.JobRequest)
	if err := strictjson.Decode(text, job); err != nil {
		hasDefaultSuggestion := err.Suggestion == api.NewError(err.Code, "").Suggestion
		if err.Code == api.CodeMalformedJSON && hasDefaultSuggestion {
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
// does not affect. Numbers stay as they are written, so that those of a call lose no digit.
func canonical(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	value := jsontext.Value(data)
	err = value.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false))
	return value, err
}

// validRow returns the row of a line, or nil if there is none or it has been rejected.
func (in *input) validRow(line int64) *inputRow {
	i, found := slices.BinarySearchFunc(in.rows, line, func(row inputRow, line int64) int { return cmp.Compare(row.Line, line) })
	if !found || in.rows[i].invalid {
		return nil
	}
	return &in.rows[i]
}

// reject marks a row as invalid, so that it is not sent.
func (in *input) reject(row *inputRow, cause *api.Error) {
	row.invalid = true
	in.invalid++
	in.notify(InvalidRow{Line: row.Line, TextLine: row.TextLine, Err: cause})
}
