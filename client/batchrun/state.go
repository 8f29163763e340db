package batchrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
)

const (
	stateSuffix  = ".sandq"
	stateVersion = 1
)

// state ties a file of results to a batch. It is first saved before any row is sent, so it
// shows that rows may have run, even once the dispatcher has forgotten them.
type state struct {
	Version int `json:"version"`
	// Input is the digest of the rows and defaults.
	Input string `json:"input"`
	Batch string `json:"batch"`
	// Source is the digest of the whole file, of which a rerun takes only some rows. Defaults are the run's, without Env.
	Source   string            `json:"source,omitempty"`
	Defaults api.BatchDefaults `json:"defaults,omitzero"`
	// CreatedAt tells the batch from a later one with its id.
	CreatedAt time.Time `json:"created_at"`
	// Fresh says that Options.Fresh began the batch.
	Fresh bool `json:"fresh"`
	// Cursor spares a resumed run the results that the file has. It is only a hint.
	Cursor string `json:"cursor"`
	// Done says that a run saw the batch to its end.
	Done bool `json:"done"`
	// Rows is how many results the file then had.
	Rows int64 `json:"rows,omitempty"`
}

// stateFile holds the state, and is the lock on the results. With no file, as for a
// stream, the state lasts as long as the run.
type stateFile struct {
	state
	file *os.File
}

// lockState refuses a state that it cannot read, unless it is to be replaced.
func lockState(out string, replace bool) (*stateFile, error) {
	path := out + stateSuffix
	file, err := hostfs.TryLock(path)
	if err == nil && !hostfs.IsAt(file, path) {
		// Another run removed the file as it gave up the lock.
		_ = file.Close()
		err = hostfs.ErrLocked
	}
	if errors.Is(err, hostfs.ErrLocked) {
		return nil, refusal{ErrLocked, fmt.Errorf("another \"sandq batch run\" is writing %s", out)}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write beside %s: %w", out, err)
	}
	s := &stateFile{file: file}
	err = json.NewDecoder(file).Decode(&s.state)
	if errors.Is(err, io.EOF) || err == nil && s.Version == stateVersion {
		return s, nil
	}
	if replace {
		return &stateFile{file: file}, nil
	}
	_ = file.Close()
	detail := fmt.Errorf("%s is damaged or from another version of sandq, so there is no telling which rows have run", path)
	return nil, refusal{ErrUnreadableState, detail}
}

// save writes in place, as a rename would lose the lock. One small write is
// whole or absent after a kill, and a reader ignores what follows the object.
func (s *stateFile) save() error {
	if s.file == nil {
		return nil
	}
	s.Version = stateVersion
	data, err := json.Marshal(s.state)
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
