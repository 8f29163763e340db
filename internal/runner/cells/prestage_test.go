//go:build linux

package cells

import (
	"reflect"
	"testing"

	"github.com/sandq/sandq/internal/guest/wire"
)

func bareStage(user string) *wire.Stage {
	return &wire.Stage{User: user, Workdir: "/work", OwnWorkdir: true, Cwd: "/work"}
}

func TestCellStagedInAdvanceCoversOnlyALikeJob(t *testing.T) {
	withFile, inSubfolder := bareStage("a"), bareStage("a")
	withFile.Files = []wire.File{{Path: "/work/f"}}
	inSubfolder.Cwd = "/work/sub"
	fromSnapshot := bareStage("a")
	fromSnapshot.FromSnapshot = true
	for name, c := range map[string]struct {
		spec               *wire.Stage
		covered, conflicts bool
	}{
		"the same job":           {bareStage("a"), true, false},
		"another user":           {bareStage("b"), false, false},
		"a file":                 {withFile, false, false},
		"another cwd":            {inSubfolder, false, false},
		"a snapshot":             {fromSnapshot, false, true},
		"another working folder": {&wire.Stage{User: "a", Workdir: "/app", Cwd: "/app"}, false, true},
	} {
		var p prestage
		p.learn(bareStage("a"))
		if got := p.forNextCell(false); !reflect.DeepEqual(got, bareStage("a")) {
			t.Fatalf("the next cell is staged with %+v", got)
		}
		conflicts := p.conflictsWith(c.spec)
		if covered := p.consume(c.spec); covered != c.covered || conflicts != c.conflicts {
			t.Errorf("%s: covered %v, conflicts %v", name, covered, conflicts)
		}
		if p.consume(bareStage("a")) {
			t.Errorf("%s: one cell covered two jobs", name)
		}
	}
}

func TestLaterStepIsNeverStagedInAdvance(t *testing.T) {
	var p prestage
	p.learn(bareStage("a"))
	if p.forNextCell(true) != nil || p.consume(bareStage("a")) {
		t.Error("its cell was staged")
	}
}
