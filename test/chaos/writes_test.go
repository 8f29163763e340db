//go:build linux

package chaos_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandq/sandq/test/fleet/noise"
)

const (
	fileIsMissing = "is missing"
	fileIsWrong   = "is wrong"
)

// write is one try to give a file the content noise.Bytes(size).
type write struct {
	size int
	// byJob says that it writes in place, so that it may stop halfway.
	byJob bool
	// confirmed is when its caller heard of its success. Without that, it may or may not have happened.
	confirmed time.Time
}

// writes has all the writes to each file of a session, oldest first.
type writes map[string][]write

func (w writes) clone() writes {
	copied := writes{}
	for path, history := range w {
		copied[path] = slices.Clone(history)
	}
	return copied
}

// excuseAfter applies the one exception to the promise, and returns how many writes it covers.
func (w writes) excuseAfter(checkpoint time.Time) (excused int) {
	for _, history := range w {
		for i := range history {
			if history[i].confirmed.After(checkpoint) {
				history[i].confirmed = time.Time{}
				excused++
			}
		}
	}
	return excused
}

// compare describes each file that has neither its last confirmed content, nor that of a later write.
func (w writes) compare(files map[string][]byte) (problems []string) {
	for _, path := range slices.Sorted(maps.Keys(w)) {
		possible := w[path]
		for i, one := range w[path] {
			if !one.confirmed.IsZero() {
				possible = w[path][i:]
			}
		}
		first := possible[0]
		content, exists := files[path]
		if !exists && first.confirmed.IsZero() || exists && slices.ContainsFunc(possible, func(one write) bool { return one.explains(content) }) {
			continue
		}
		problem := fileIsMissing
		if exists {
			problem = fmt.Sprintf("%s, with %d bytes", fileIsWrong, len(content))
		}
		problems = append(problems, fmt.Sprintf("%s %s: a write of %d was confirmed at %s", path, problem, first.size, clock(first.confirmed)))
	}
	return problems
}

func (w write) explains(content []byte) bool {
	mayBePartial := w.byJob && w.confirmed.IsZero()
	return (len(content) == w.size || mayBePartial) && bytes.HasPrefix(noise.Bytes(w.size), content)
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }
