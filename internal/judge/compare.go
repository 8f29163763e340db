package judge

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"unicode/utf8"

	"github.com/sandq/sandq/api"
)

const (
	space = " \t\n\v\f\r"
	// maxShownBytes bounds what a difference shows of each side.
	maxShownBytes = 80
)

// comparedBytes returns how much output is worth keeping to match it with expected. Only
// a flood of white space or digits could make any more match.
func comparedBytes(expected int64) int64 {
	return expected + min(16*expected, api.MaxExpectedBytes) + 1<<20
}

// comparison matches output with what is expected. The empty mode is api.CompareTrim.
type comparison struct {
	mode       api.Compare
	tolerance  float64
	ignoreCase bool
}

// firstDifference returns "" if the output passes. An error is a fault of expected.
func (c comparison) firstDifference(output, expected []byte) (string, error) {
	switch c.mode {
	case api.CompareJSON:
		return c.firstJSONDifference(output, expected)
	case api.CompareExact:
		return firstUnequal("line", bytes.Lines(output), bytes.Lines(expected), c.sameText), nil
	case api.CompareTokens:
		return firstUnequal("word", words(output), words(expected), c.sameText), nil
	case api.CompareFloat:
		return firstUnequal("word", words(output), words(expected), func(got, want []byte) bool {
			return near(got, want, c.tolerance) || c.ignoreCase && c.sameText(got, want)
		}), nil
	}
	return firstUnequal("line", trimmedLines(output), trimmedLines(expected), c.sameText), nil
}

// sameText folds only valid UTF-8, since all broken characters would count as the same.
func (c comparison) sameText(got, want []byte) bool {
	return bytes.Equal(got, want) || c.ignoreCase && bytes.EqualFold(got, want) && utf8.Valid(got) && utf8.Valid(want)
}

func trimmedLines(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for line := range bytes.Lines(bytes.TrimRight(text, space)) {
			if !yield(bytes.TrimRight(line, space)) {
				return
			}
		}
	}
}

func words(text []byte) iter.Seq[[]byte] {
	return bytes.FieldsFuncSeq(text, func(r rune) bool { return r == ' ' || r >= '\t' && r <= '\r' })
}

// firstUnequal describes the first pair of items that differ. unit is what an item is called.
func firstUnequal(unit string, got, want iter.Seq[[]byte], equal func(got, want []byte) bool) string {
	next, stop := iter.Pull(want)
	defer stop()
	place := 1
	for item := range got {
		wanted, more := next()
		if !more {
			return fmt.Sprintf("%s %d: expected the end of the output, got %s", unit, place, show(item, 0))
		}
		if !equal(item, wanted) {
			from := startOfDifference(item, wanted)
			return fmt.Sprintf("%s %d: expected %s, got %s", unit, place, show(wanted, from), show(item, from))
		}
		place++
	}
	if wanted, more := next(); more {
		return fmt.Sprintf("%s %d: expected %s, got the end of the output", unit, place, show(wanted, 0))
	}
	return ""
}

// startOfDifference returns from where to show two texts, so that their first difference is in sight.
func startOfDifference(a, b []byte) int {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return max(same-maxShownBytes/2, 0)
}

// show quotes a part of a text.
func show(text []byte, from int) string {
	end := min(from+maxShownBytes, len(text))
	shown := strconv.Quote(string(text[from:end]))
	if from > 0 {
		shown = "..." + shown
	}
	if end < len(text) {
		shown += "..."
	}
	return shown
}
