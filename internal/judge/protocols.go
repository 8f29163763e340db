//go:build linux

package judge

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// The files of a case, in the cell of a checker or an interactor.
const (
	inputPath   = "/tmp/sandq-case/input"
	outputPath  = "/tmp/sandq-case/output"
	answerPath  = "/tmp/sandq-case/answer"
	feedbackDir = "/tmp/sandq-case/feedback/"
)

// protocol is how a checker or an interactor is started, and how it answers.
type protocol struct {
	argv []string
	// outputOnStdin says that a checker reads the program's output there, and not from a file.
	outputOnStdin bool
	// hasFeedback says that it leaves files in feedbackDir.
	hasFeedback bool
	read        func(judgeAnswer) ruling
}

var (
	testlib = protocol{argv: []string{inputPath, outputPath, answerPath}, read: readTestlib}
	kattis  = protocol{argv: []string{inputPath, answerPath, feedbackDir}, outputOnStdin: true, hasFeedback: true, read: readKattis}
)

// judgeAnswer is how a checker or an interactor ended.
type judgeAnswer struct {
	role    string
	outcome runner.Outcome
	// said is its stderr, or else its stdout.
	said string
	// feedback has the start of each text file in feedbackDir, by name.
	feedback map[string]string
	maxScore float64
}

func (a judgeAnswer) fault() ruling {
	if a.said == "" {
		return rule(api.VerdictCheckerError, "the %s %s", a.role, describeEnd(a.outcome))
	}
	return rule(api.VerdictCheckerError, "the %s %s: %s", a.role, describeEnd(a.outcome), a.said)
}

// scored returns the ruling for points out of most.
func (a judgeAnswer) scored(verdict api.Verdict, points string, most float64, message string) ruling {
	value, err := strconv.ParseFloat(strings.TrimSpace(points), 64)
	if err != nil || !(value >= 0 && value <= most) {
		return rule(api.VerdictCheckerError, "the %s gave %s points, which is not a number from 0 to %v. Set %[1]s.max_score to the points of a perfect answer",
			a.role, api.Quote(strings.TrimSpace(points)), most)
	}
	return ruling{verdict: verdict, score: value / most, message: clip(message, maxMessageBytes)}
}

var (
	// testlibPoints is what testlib's quitp prints.
	testlibPoints = regexp.MustCompile(`(?m)^points (\S+)`)
	// testlibPartial is what its _pc(N) prints. It then exits with N, which may be 0.
	testlibPartial = regexp.MustCompile(`\Apartially correct \((\d+)\)`)
)

func readTestlib(a judgeAnswer) ruling {
	const ok, wrongAnswer, wrongFormat, points = 0, 1, 2, 7
	given := testlibPartial.FindStringSubmatch(a.said)
	if given != nil && given[1] != strconv.Itoa(a.outcome.ExitCode) {
		given = nil // the checker may only be quoting the program
	}
	if a.outcome.ExitCode == points && given == nil {
		given = testlibPoints.FindStringSubmatch(a.said)
	}
	switch {
	case given != nil:
		ruled := a.scored(api.VerdictWrongAnswer, given[1], a.maxScore, a.said)
		if ruled.score == 1 {
			ruled.verdict = api.VerdictAccepted
		}
		return ruled
	case a.outcome.ExitCode == ok:
		return ruling{verdict: api.VerdictAccepted, score: 1, message: clip(a.said, maxMessageBytes)}
	case a.outcome.ExitCode == wrongAnswer, a.outcome.ExitCode == wrongFormat:
		return rule(api.VerdictWrongAnswer, "%s", a.said)
	}
	return a.fault()
}

func readKattis(a judgeAnswer) ruling {
	const accept, reject = 42, 43
	message := cmp.Or(a.feedback["judgemessage.txt"], a.feedback["teammessage.txt"], a.said)
	switch a.outcome.ExitCode {
	case accept:
		if multiplier, given := a.feedback["score_multiplier.txt"]; given {
			return a.scored(api.VerdictAccepted, multiplier, 1, message)
		}
		if points, given := a.feedback["score.txt"]; given {
			return a.scored(api.VerdictAccepted, points, a.maxScore, message)
		}
		return a.scored(api.VerdictAccepted, "1", 1, message)
	case reject:
		return rule(api.VerdictWrongAnswer, "%s", message)
	}
	a.said = cmp.Or(a.feedback["judgeerror.txt"], a.said, message, "the protocol kattis needs 42 to accept, or 43 to reject")
	return a.fault()
}

func readFeedback(ctx context.Context, files runner.Files) (map[string]string, error) {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	const pattern = feedbackDir + "{judgemessage,teammessage,judgeerror,score,score_multiplier}.txt"
	found, err := files.Match(ctx, pattern, strings.Count(pattern, ",")+1)
	if err != nil {
		return nil, err
	}
	feedback := map[string]string{}
	for _, name := range found.Paths {
		var start strings.Builder
		err := files.Read(ctx, name, api.FileRange{Length: maxMessageBytes + 1}, func(runner.Part) io.Writer { return &start })
		if _, refused := errors.AsType[*api.Error](err); err != nil && !refused {
			return nil, err
		}
		if text := strings.TrimSpace(start.String()); text != "" {
			feedback[path.Base(name)] = text
		}
	}
	return feedback, nil
}
