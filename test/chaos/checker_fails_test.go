//go:build linux

package chaos_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
	"github.com/sandq/sandq/test/fleet/noise"
)

func TestCheckerReportsFilesAndSessionsThatGoBehindTheirOwnersBack(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Config{Workers: 1})
	ctx := f.Context()
	r := &run{t: t, fleet: f}
	r.addOwners(2)
	robbed, bereft := r.owners[0], r.owners[1]

	for len(robbed.writes) < 2 {
		testenv.Must(t, robbed.writeByJob(ctx))
	}
	names, files := slices.Sorted(maps.Keys(robbed.writes)), f.Client.Files(robbed.id)
	_, err := files.Remove(ctx, names[0], false)
	testenv.Must(t, err)
	content, err := files.ReadFile(ctx, names[1], api.FileRange{})
	testenv.Must(t, err)
	content[len(content)/2]++
	_, err = files.WriteFile(ctx, names[1], content, client.WriteOptions{})
	testenv.Must(t, err)
	testenv.Must(t, robbed.hibernate(ctx))

	// The run has no event for this.
	f.Workers[0].LoseMachine()
	f.Workers[0].Restart()

	violations := r.checkSessions()
	for _, want := range []string{names[0] + " " + fileIsMissing, names[1] + " " + fileIsWrong, diedWithoutCause} {
		if !slices.ContainsFunc(violations, func(v string) bool { return strings.Contains(v, want) }) {
			t.Errorf("no violation says %q", want)
		}
	}
	if len(violations) != 3 || len(bereft.losses) != 1 {
		t.Errorf("want 3 violations and 1 loss, got %d losses and:\n%s", len(bereft.losses), strings.Join(violations, "\n"))
	}
}

func TestCheckerExcusesOnlyWritesAfterTheCheckpoint(t *testing.T) {
	checkpoint := time.Now()
	history := writes{"a": {
		{size: 10, confirmed: checkpoint.Add(-2 * time.Second)},
		{size: 20, confirmed: checkpoint.Add(-time.Second), byJob: true},
		{size: 30, confirmed: checkpoint.Add(time.Second), byJob: true},
	}}
	restored := history.clone()
	restored.excuseAfter(checkpoint)
	for name, c := range map[string]struct {
		files                    map[string][]byte
		suitsLive, suitsRestored bool
	}{
		"the last write":                  {map[string][]byte{"a": noise.Bytes(30)}, true, true},
		"half of the last write":          {map[string][]byte{"a": noise.Bytes(30)[:15]}, false, true},
		"the write before the checkpoint": {map[string][]byte{"a": noise.Bytes(20)}, false, true},
		"half of that write":              {map[string][]byte{"a": noise.Bytes(20)[:10]}, false, false},
		"an older write":                  {map[string][]byte{"a": noise.Bytes(10)}, false, false},
		"no file":                         {nil, false, false},
	} {
		if problems := history.compare(c.files); (len(problems) == 0) != c.suitsLive {
			t.Errorf("%s in a live session gives %q", name, problems)
		}
		if problems := restored.compare(c.files); (len(problems) == 0) != c.suitsRestored {
			t.Errorf("%s in a restored session gives %q", name, problems)
		}
	}
}
