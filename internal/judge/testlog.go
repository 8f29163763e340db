//go:build linux

package judge

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// testLog is what the pytest harness has logged.
type testLog struct {
	tests  []api.TestResult
	places map[string]int
	// uncollected has the files that failed or were skipped as they were imported. Each is one entry of tests.
	uncollected map[string]bool
	// cannotRun is a fault of the job's image or paths.
	cannotRun string
	finished  bool
	exitCode  int
}

// testEvent is one line of the log.
type testEvent struct {
	Number   int             `json:"number"`
	Event    string          `json:"event"`
	Name     string          `json:"name"`
	Names    []string        `json:"names"`
	Outcome  api.TestOutcome `json:"outcome"`
	Message  string          `json:"message"`
	ExitCode int             `json:"exit_code"`
}

// parseTestLog takes only lines that are signed with key, for as long as none is missing.
func parseTestLog(content []byte, key string) *testLog {
	log := &testLog{tests: []api.TestResult{}, places: map[string]int{}, uncollected: map[string]bool{}}
	next := 0
	for line := range bytes.Lines(content) {
		signature, signed, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
		var event testEvent
		if hmac.Equal(signature, sign(signed, key)) && json.Unmarshal(signed, &event) == nil && event.Number == next {
			log.add(event)
			next++
		}
	}
	return log
}

func sign(line []byte, key string) []byte {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(line)
	return hex.AppendEncode(nil, mac.Sum(nil))
}

func (l *testLog) add(event testEvent) {
	switch event.Event {
	case "collected":
		for _, name := range event.Names {
			l.test(name)
		}
	case "started":
		l.set(event.Name, api.TestInterrupted, "")
	case "ended":
		l.set(event.Name, event.Outcome, event.Message)
	case "not collected":
		l.uncollected[event.Name] = true
		l.set(event.Name, event.Outcome, event.Message)
	case "cannot run":
		l.cannotRun = event.Message
	case "finished":
		l.finished, l.exitCode = true, event.ExitCode
	}
}

// set gives a test its outcome. If two tests have one id, the first that does not pass decides.
func (l *testLog) set(name string, outcome api.TestOutcome, message string) {
	test := l.test(name)
	if test.Passed || test.Outcome == api.TestNotRun || test.Outcome == api.TestInterrupted {
		*test = api.TestResult{Name: name, Passed: outcome == api.TestPassed, Outcome: outcome, Message: message}
	}
}

// ranToTheEnd reports whether pytest returned, and not from the middle of a test.
func (l *testLog) ranToTheEnd() bool {
	return l.finished && !slices.ContainsFunc(l.tests, func(test api.TestResult) bool { return test.Outcome == api.TestInterrupted })
}

// test returns the result of a test, which is added as not run if it is new.
func (l *testLog) test(name string) *api.TestResult {
	place, known := l.places[name]
	if !known {
		place = len(l.tests)
		l.places[name] = place
		l.tests = append(l.tests, api.TestResult{Name: name, Outcome: api.TestNotRun})
	}
	return &l.tests[place]
}

// require returns the tests that must pass, which are all if mustPass is empty. It first
// adds a test that did not run for each name that matches no test.
func (l *testLog) require(mustPass []string) (required []api.TestResult) {
	if len(mustPass) == 0 {
		return l.tests
	}
	found := map[string]bool{}
	for _, name := range mustPass {
		found[normalTestName(name)] = false
	}
	for _, test := range l.tests {
		wanted := false
		for _, name := range enclosingNames(test.Name) {
			if _, named := found[name]; named {
				found[name], wanted = true, true
			}
		}
		if wanted {
			required = append(required, test)
		}
	}
	for _, name := range mustPass {
		if name = normalTestName(name); !found[name] {
			found[name] = true
			missing := l.test(name)
			missing.Message = "pytest collected no test of this name. An id starts with its file, as in test_a.py::test_b"
			required = append(required, *missing)
		}
	}
	return required
}

func normalTestName(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, "./"), "/")
}

// enclosingNames returns a test's id, and those of its function, classes, file and folders.
func enclosingNames(id string) []string {
	function, _, _ := strings.Cut(id, "[")
	names := []string{id, function}
	for i := range function {
		if function[i] == '/' || strings.HasPrefix(function[i:], "::") {
			names = append(names, function[:i])
		}
	}
	return names
}
