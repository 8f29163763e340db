package batchrun

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
)

// output is where results end up: in a file, or in a stream.
type output interface {
	// openLog returns the log that takes the batch's results as they finish.
	openLog(batch *api.Batch, in *input, scoreBy string) (*resultLog, error)
	// flush is called after each page of results, and with final once all are there.
	flush(log *resultLog, final bool) error
	// finish is called when the run ends, however it ends.
	finish(log *resultLog) error
}

// openOutput returns the output that the options name, and the state that goes with it.
func openOutput(options Options) (output, *stateFile, error) {
	if options.Stream != nil {
		return &streamOutput{stream: options.Stream}, new(stateFile), nil
	}
	path, err := resolveFile(options.Out)
	if err != nil {
		return nil, nil, err
	}
	state, err := lockState(path, options.Fresh)
	if err != nil {
		return nil, nil, err
	}
	return &fileOutput{path: path, state: state, fresh: options.Fresh, notify: options.OnEvent}, state, nil
}

// resolveFile follows a link at path. The file gets replaced when it is sorted,
// which must not turn a link or a device into a file.
func resolveFile(path string) (string, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return path, nil
	case err != nil:
		return "", err
	case info.Mode().IsRegular():
		return path, nil
	case info.Mode().Type() != fs.ModeSymlink:
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", fmt.Errorf("%s is a link that leads nowhere: %w", path, err)
	}
	return resolveFile(target)
}

// fileOutput uses the file itself as the log, and sorts it at the end.
type fileOutput struct {
	path   string
	state  *stateFile
	fresh  bool
	notify func(Event)
}

// openLog continues the file if it is this batch's, and otherwise moves it aside.
func (f *fileOutput) openLog(batch *api.Batch, in *input, scoreBy string) (*resultLog, error) {
	if f.state.Batch == batch.ID && f.state.CreatedAt.Equal(batch.CreatedAt) {
		log, err := openResultLog(f.path, batch.ID, scoreBy)
		if !errors.Is(err, errForeignLine) {
			return log, err
		}
		f.state.Cursor = ""
	} else {
		if f.state.Batch != "" && !f.state.Done {
			f.notify(Superseded{Path: f.path, BatchID: f.state.Batch})
		}
		f.state.state = state{Input: in.digest, Batch: batch.ID, CreatedAt: batch.CreatedAt, Fresh: f.fresh}
	}
	newPath, err := moveAside(f.path)
	if err != nil {
		return nil, err
	}
	if newPath != "" {
		f.notify(MovedAside{Path: f.path, NewPath: newPath})
	}
	if err := f.state.save(); err != nil {
		return nil, err
	}
	return openResultLog(f.path, batch.ID, scoreBy)
}

func (f *fileOutput) flush(*resultLog, bool) error { return nil }

func (f *fileOutput) finish(log *resultLog) error { return log.sortInto(f.path) }

// moveAside gives a file that has content the first free name of the form
// PATH.~N~, and returns that name.
func moveAside(path string) (string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		name := fmt.Sprintf("%s.~%d~", path, n)
		_, err := os.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			return name, os.Rename(path, name)
		}
		if err != nil {
			return "", err
		}
	}
}

// streamOutput keeps the log in a temporary file, and passes results on in the
// order of the input.
type streamOutput struct {
	stream io.Writer
	// pending are the input's rows that the stream has not passed yet.
	pending []inputRow
}

func (s *streamOutput) openLog(_ *api.Batch, in *input, scoreBy string) (*resultLog, error) {
	file, err := hostfs.NamelessFile()
	if err != nil {
		return nil, err
	}
	s.pending = in.rows
	return newResultLog(file, scoreBy), nil
}

// flush stops at a row with no verdict unless it is final, as a retry could still
// replace that row's result.
func (s *streamOutput) flush(log *resultLog, final bool) error {
	var lines []int64
	for _, row := range s.pending {
		result, logged := log.latest[row.Line]
		skipped := row.invalid && !logged
		if !final && !result.hasVerdict && !skipped {
			break
		}
		lines = append(lines, row.Line)
	}
	s.pending = s.pending[len(lines):]
	return log.copyTo(s.stream, lines)
}

func (s *streamOutput) finish(*resultLog) error { return nil }
