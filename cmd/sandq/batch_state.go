package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandq/sandq/internal/hostfs"
)

const (
	stateSuffix  = ".sandq"
	stateVersion = 1
)

// batchState ties OUT to a batch. It is first saved before any row is sent, so it
// shows that rows may have run, even once the dispatcher has forgotten them.
type batchState struct {
	Version int `json:"version"`
	// Input is the digest of the rows and defaults.
	Input string `json:"input"`
	Batch string `json:"batch"`
	// CreatedAt tells the batch from a later one with its id.
	CreatedAt time.Time `json:"created_at"`
	// Fresh says that --fresh began the batch.
	Fresh bool `json:"fresh"`
	// Cursor spares a resumed run the results that OUT has. It is only a hint.
	Cursor string `json:"cursor"`
	// Done says that a run saw the batch to its end.
	Done bool `json:"done"`
}

// stateFile holds the state, and is the lock on OUT. With no file, as for a
// stream, the state lasts as long as the run.
type stateFile struct {
	batchState
	file *os.File
}

// lockState refuses a state that it cannot read, unless it is to be replaced.
func lockState(out string, replace bool) (*stateFile, error) {
	path := out + stateSuffix
	file, err := hostfs.TryLock(path)
	if errors.Is(err, hostfs.ErrLocked) || err == nil && !isAt(file, path) {
		return nil, fmt.Errorf("another \"sandq batch run\" is writing %s. Wait for it, or give another --out", out)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write beside %s: %w", out, err)
	}
	s := &stateFile{file: file}
	err = json.NewDecoder(file).Decode(&s.batchState)
	if errors.Is(err, io.EOF) || err == nil && s.Version == stateVersion {
		return s, nil
	}
	if replace {
		return &stateFile{file: file}, nil
	}
	_ = file.Close()
	return nil, fmt.Errorf("%s is damaged or from another version of sandq, so there is no telling which rows have run. Add --fresh to run them all", path)
}

// isAt reports whether a path leads to an open file.
func isAt(file *os.File, path string) bool {
	open, err := file.Stat()
	named, namedErr := os.Stat(path)
	return err == nil && namedErr == nil && os.SameFile(open, named)
}

// save writes in place, as a rename would lose the lock. One small write is
// whole or absent after a kill, and a reader ignores what follows the object.
func (s *stateFile) save() error {
	if s.file == nil {
		return nil
	}
	s.Version = stateVersion
	data, err := json.Marshal(s.batchState)
	if err != nil {
		return err
	}
	if _, err := s.file.WriteAt(append(data, '\n'), 0); err != nil {
		return err
	}
	return errors.Join(s.file.Truncate(int64(len(data)+1)), s.file.Sync())
}

// close leaves no file behind if there never was a state.
func (s *stateFile) close() {
	if s.file == nil {
		return
	}
	if info, err := s.file.Stat(); err == nil && info.Size() == 0 {
		_ = os.Remove(s.file.Name())
	}
	_ = s.file.Close()
}
