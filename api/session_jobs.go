package api

import "encoding/json"

const maxTerminalSide = 10_000

// Terminal is the size of a job's pseudo-terminal.
type Terminal struct {
	Rows int `json:"rows"`
	Cols int `json:"cols"`
}

// Valid reports whether a terminal can have this size.
func (t Terminal) Valid() bool {
	return min(t.Rows, t.Cols) >= 1 && max(t.Rows, t.Cols) <= maxTerminalSide
}

// Evaluation is what a session's Python interpreter says of a job's code.
type Evaluation struct {
	Value      *string         `json:"value,omitempty" doc:"The repr of the last expression, unless that is None."`
	Result     json.RawMessage `json:"result,omitempty" doc:"The variable named result as JSON, if this job set or used it."`
	Exception  *Exception      `json:"exception,omitempty" doc:"The exception that ended the code."`
	Figures    []Figure        `json:"figures,omitempty" doc:"The matplotlib figures that the code showed or left open."`
	StateReset bool            `json:"state_reset,omitempty" doc:"Earlier Python variables are gone, because the interpreter has died. On the first job after a wake or a restore, earlier processes are gone too."`
}

// Exception is an exception of Python.
type Exception struct {
	Type      string `json:"type"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// Figure is a picture.
type Figure struct {
	PNG []byte `json:"png" doc:"A PNG file in base64."`
}

func (r *JobRequest) validateSession() *Error {
	switch {
	case r.Snapshot != "" && !ValidID(r.Snapshot):
		return Invalid("snapshot", "is %s, which is neither an id nor a name", Quote(r.Snapshot)).Suggest("Give the id or name that POST /v1/sessions/{id}/snapshot returned.")
	case r.Snapshot != "" && r.Image != "":
		return Invalid("image", "is set, but a snapshot has its own").Suggest("Remove one of the two.")
	case r.Terminal != nil && (!r.Background || r.hasStdin()):
		return Invalid("terminal", "is only for a background job without stdin").Suggest("Set background, and type the input into the terminal.")
	case r.Terminal != nil && max(r.Terminal.Rows, r.Terminal.Cols) > maxTerminalSide:
		return Exceeded("terminal", maxTerminalSide, "has %d rows and %d columns, above the limit of %d", r.Terminal.Rows, r.Terminal.Cols, maxTerminalSide)
	case r.Terminal != nil && !r.Terminal.Valid():
		return Invalid("terminal", "has %d rows and %d columns", r.Terminal.Rows, r.Terminal.Cols).Suggest(`Give 1 to 10000 of each, such as {"rows": 24, "cols": 80}.`)
	case r.Session == "" && r.Background:
		return Invalid("background", "is set, but the job has no session").Suggest("Name a session, or remove background.")
	case r.Session == "" && r.Parallel:
		return Invalid("parallel", "is set, but the job has no session").Suggest("Name a session, or remove parallel. Other jobs run side by side anyway.")
	case r.Session == "":
		return nil
	case !ValidID(r.Session):
		return Invalid("session", "is %s, which is not an id", Quote(r.Session)).Suggest("Give the id, not the key, that POST /v1/sessions returned.")
	case r.Parallel && r.Tests != nil:
		return Invalid("parallel", "cannot go with tests, whose files would replace those of another job").Suggest("Remove parallel, or run pytest with shell.")
	case r.Cases != nil:
		return Invalid("cases", "need a clean state, which a session does not have").Suggest("Run them from a snapshot of the session.")
	}
	for _, own := range []struct {
		field string
		set   bool
	}{
		{"image", r.Image != ""}, {"snapshot", r.Snapshot != ""}, {"limits.cpus", r.Limits.CPUs != 0},
		{"limits.memory_mb", r.Limits.MemoryMB != 0}, {"limits.disk_mb", r.Limits.DiskMB != 0}, {"limits.pids", r.Limits.PIDs != 0},
	} {
		if own.set {
			return Invalid(own.field, "belongs to the whole session").Suggest("Give it when you create the session.")
		}
	}
	return nil
}
