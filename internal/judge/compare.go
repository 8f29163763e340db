package judge

import (
	"bytes"
	"iter"

	"github.com/sandq/sandq/api"
)

const space = " \t\n\v\f\r"

// comparedBytes returns how much output is worth keeping to match it with expected. Only
// a flood of white space or digits could make any more match.
func comparedBytes(expected int64) int64 {
	return expected + min(16*expected, api.MaxExpectedBytes) + 1<<20
}

// match reports whether output passes. The empty mode is api.CompareTrim.
func match(output, expected []byte, mode api.Compare, tolerance float64) bool {
	switch mode {
	case api.CompareExact:
		return bytes.Equal(output, expected)
	case api.CompareFloat:
		return pairwise(words(output), words(expected), func(got, want []byte) bool { return near(got, want, tolerance) })
	}
	return pairwise(bytes.Lines(trim(output)), bytes.Lines(trim(expected)), func(got, want []byte) bool { return bytes.Equal(trim(got), trim(want)) })
}

func trim(text []byte) []byte { return bytes.TrimRight(text, space) }

func words(text []byte) iter.Seq[[]byte] {
	return bytes.FieldsFuncSeq(text, func(r rune) bool { return r == ' ' || r >= '\t' && r <= '\r' })
}

func pairwise(got, want iter.Seq[[]byte], equal func(got, want []byte) bool) bool {
	next, stop := iter.Pull(want)
	defer stop()
	for item := range got {
		if wanted, more := next(); !more || !equal(item, wanted) {
			return false
		}
	}
	_, more := next()
	return !more
}
