package main

import (
	"fmt"
	"strings"

	"github.com/sandq/sandq/api"
)

// maxShownLines bounds what is shown of a case's stream, or of a build's.
const maxShownLines = 20

// describeVerdict returns a judged job's verdict with its count and score.
func describeVerdict(job *api.JobInfo) string {
	text := string(job.Verdict)
	if job.CasesPassed != nil && job.CasesTotal != nil {
		text += fmt.Sprintf(", %d of %d passed", *job.CasesPassed, *job.CasesTotal)
	}
	if job.Score != nil {
		text += fmt.Sprintf(", score %.4g", *job.Score)
	}
	return text
}

// explainVerdict returns why a judged job did not pass: its message, and its first bad case.
func explainVerdict(job *api.JobInfo) (rows fields) {
	rows.addLines("message", job.Message)
	bad, place := job.FirstBadCase()
	if bad == nil {
		return rows
	}
	title := fmt.Sprintf("number %d", place)
	if bad.Name != "" {
		title += " (" + bad.Name + ")"
	}
	rows.add("first bad case", strings.TrimSuffix(title+": "+string(bad.Verdict), ": "))
	rows.addLines("  message", bad.Message)
	rows.addLines("  returned", string(bad.Returned))
	rows.addLines("  stdout", bad.Stdout)
	rows.addLines("  stderr", bad.Stderr)
	return rows
}

// addLines adds a row for each of the first lines of a text.
func (f *fields) addLines(name, text string) {
	const maxLineRunes = 300
	if text = strings.TrimRight(text, "\r\n"); text == "" {
		return
	}
	lines := strings.SplitN(text, "\n", maxShownLines+1)
	if len(lines) > maxShownLines {
		lines[maxShownLines] = "... (--json shows the rest)"
	}
	for _, line := range lines {
		if runes := []rune(line); len(runes) > maxLineRunes {
			line = string(runes[:maxLineRunes]) + "..."
		}
		*f = append(*f, []string{name, strings.ReplaceAll(line, "\t", "    ")})
		name = ""
	}
}

// noteVerdict prints a judged job's verdict on stderr.
func (c *console) noteVerdict(job *api.JobInfo) {
	c.note("%s", describeVerdict(job))
	var table strings.Builder
	_ = printTable(&table, explainVerdict(job)) // a builder takes any write
	_ = c.write(api.Stderr, []byte(table.String()))
}
