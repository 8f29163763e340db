package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

const (
	// shownSetupBytes is how much of the end of a setup's output its error has.
	shownSetupBytes = 2000
	// A variable's value of this length may be a secret, and is not shown there.
	secretBytes = 8
)

// setupOutcome returns the layer of a setup's final job, or why there is none.
func (s *ImageStore) setupOutcome(ctx context.Context, t *template.Template, record *queue.Record) (layer string, failure *api.Error, err error) {
	info, limits := record.Info(), t.Source.Setup.Limits
	how := "failed"
	switch {
	case info.Status == api.StatusSucceeded:
		if err := s.output.AttachReport(ctx, record, &info); err != nil {
			return "", nil, err
		}
		output := info.Outputs[queue.LayerOutput]
		if output.Blob != "" {
			return output.Blob, nil, nil
		}
		how = "ran, but has no result: " + cmp.Or(output.Error, &api.Error{Message: "it was lost"}).Message
	case info.Status == api.StatusTimedOut:
		how = fmt.Sprintf("passed its time limit (setup_limits.timeout_s is %g)", limits.TimeoutS)
	case info.Status == api.StatusOutOfMemory:
		how = fmt.Sprintf("ran out of memory (setup_limits.memory_mb is %d)", limits.MemoryMB)
	case info.Error != nil:
		how = "could not run: " + info.Error.Message
	}
	output, err := s.output.Streams(ctx, record, math.MaxInt64)
	if tail := redactedTail(string(output.Stdout), t.Source.Setup.Env); tail != "" && !output.Lost {
		how += ". Its output ends with:\n" + tail
	}
	return "", api.NewError(api.CodeSetupFailed, "the setup of template %s %s", api.Quote(t.Name), how).At("template"), err
}

// redactedTail returns the end of an output, fit for callers and the log.
func redactedTail(output string, env map[string]string) string {
	// The longest first, since one value may hold another.
	for _, name := range slices.SortedFunc(maps.Keys(env), func(a, b string) int { return cmp.Or(len(env[b])-len(env[a]), strings.Compare(a, b)) }) {
		if len(env[name]) >= secretBytes {
			output = strings.ReplaceAll(output, env[name], "$"+name)
		}
	}
	output = strings.TrimSpace(output)
	return output[max(len(output)-shownSetupBytes, 0):]
}
