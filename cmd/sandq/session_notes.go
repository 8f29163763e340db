package main

import "github.com/sandq/sandq/api"

// The words for a job's state_reset. For Python code, that may also mean that only the interpreter has died.
const (
	resetByWake   = "this was the session's first job since it was woken or restored: earlier processes and Python variables are gone, and its saved files are kept"
	resetOfAnyJob = "earlier Python variables are gone, and so are earlier processes if the session was just woken or restored; its saved files are kept"
)

func resetOf(job *api.JobRequest) string {
	if job.Code != nil && !job.Parallel {
		return resetOfAnyJob
	}
	return resetByWake
}

func (c *console) noteReset(job *api.JobInfo, words string) {
	if job.StateReset {
		c.note("%s", words)
	}
}

// noteReplacement says what a new session has of the one that had its key.
func (c *console) noteReplacement(session *api.Session) {
	switch {
	case session.Replaced == "":
	case session.RestoredFrom != nil:
		c.note("session %s had this key and was lost; this one has its files as of %s, and none of its later changes, processes or Python variables",
			session.Replaced, localTime(*session.RestoredFrom))
	default:
		c.note("session %s had this key and is gone, with its files; this one is new", session.Replaced)
	}
}
