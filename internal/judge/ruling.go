//go:build linux

package judge

import (
	"fmt"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// maxMessageBytes bounds the message of a case.
const maxMessageBytes = 2000

// ruling is what is decided about one case. It has no verdict if the job was canceled.
type ruling struct {
	verdict api.Verdict
	score   float64
	message string
	// final says that no further case should run.
	final bool
}

var accepted = ruling{verdict: api.VerdictAccepted, score: 1}

func rule(verdict api.Verdict, format string, args ...any) ruling {
	return ruling{verdict: verdict, message: clip(fmt.Sprintf(format, args...), maxMessageBytes)}
}

// ruleOnEnd judges a program by how it ended, whatever it printed.
func ruleOnEnd(outcome runner.Outcome) ruling {
	switch outcome.Status {
	case api.StatusSucceeded:
		return accepted
	case api.StatusTimedOut:
		return rule(api.VerdictTimeLimit, "the program %s", describeEnd(outcome))
	case api.StatusOutOfMemory:
		return rule(api.VerdictMemoryLimit, "the program %s", describeEnd(outcome))
	case api.StatusCanceled:
		return ruling{}
	}
	return rule(api.VerdictRuntimeError, "the program %s", describeEnd(outcome))
}

// describeEnd completes a sentence whose subject is the process.
func describeEnd(outcome runner.Outcome) string {
	switch {
	case outcome.Status == api.StatusTimedOut:
		return fmt.Sprintf("reached its time limit after %.2f s, with %.2f s of CPU time", outcome.Wall.Seconds(), outcome.CPU.Seconds())
	case outcome.Status == api.StatusOutOfMemory:
		return "ran out of memory"
	case outcome.Signal != 0:
		return fmt.Sprintf("was killed by signal %d", outcome.Signal)
	}
	return fmt.Sprintf("exited with code %d", outcome.ExitCode)
}

// killedByJudge turns the outcome of a process that the judge has stopped into a failure, since its job was not canceled.
func killedByJudge(outcome runner.Outcome) runner.Outcome {
	if outcome.Status == api.StatusCanceled {
		outcome.Status = api.StatusFailed
	}
	return outcome
}

// clip returns valid text of about maxBytes at most.
func clip(text string, maxBytes int) string {
	text = strings.TrimSpace(text)
	if len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
