package script

import (
	"fmt"
	"strings"
	"testing"
)

const library = `local deferred = {
  count = 0,
}
local function count_later() deferred.count = deferred.count + 1 end
local function flush_deferred() return deferred.count end
`

func TestDeferredWorkIsFlushedExactlyIfMainCanReachIt(t *testing.T) {
	for body, want := range map[string]bool{"count_later()": true, "return 1": false} {
		source, _, err := assemble(library, "local function main()\n  "+body+"\nend\n")
		if err != nil {
			t.Fatal(err)
		}
		flushes := strings.HasSuffix(source, "main_reply = main()\nflush_deferred()\nreturn main_reply\n")
		if flushes != want || strings.Contains(source, "deferred") != want {
			t.Errorf("a main that does %s became:\n%s", body, source)
		}
	}
}

func TestKeysAreExpandedInPlace(t *testing.T) {
	for lua, want := range map[string]string{
		"f(keys.Outbox, 1)":                   "f(('sandq:outbox'), 1)",
		"keys.BatchLines(job.batch)":          "('sandq:batch:' .. (job.batch) .. ':lines')",
		"keys.FlowTurns(f(a, b), c or 'x').y": "('sandq:turns:' .. (f(a, b)) .. ':' .. (c or 'x')).y",
		"-- Some keys. And my_keys.Job":       "-- Some keys. And my_keys.Job",
	} {
		if got, err := expandKeys(lua); err != nil || got != want {
			t.Errorf("%s became %s (%v), want %s", lua, got, err, want)
		}
	}
	for _, lua := range []string{"keys.Nothing", "keys.job(ref)", "keys.Job", "keys.Job(a, b)", "keys.Outbox(a)", "keys.Job(a"} {
		if got, err := expandKeys(lua); err == nil {
			t.Errorf("%s became %s, want an error", lua, got)
		}
	}
}

func TestArgumentsAreSentInTheOrderOfMainsParameters(t *testing.T) {
	s := New("test", "", "local function main(first, second, item_list)\nend\n")
	for want, args := range map[string]Args{
		"[1 2 3 4]": {"item_list": []any{3, 4}, "second": 2, "first": 1},
		"[1]":       {"first": 1},
		"a panic":   {"second": 2},
	} {
		if got := sent(s, args); got != want {
			t.Errorf("%v gives %s, want %s", args, got, want)
		}
	}
	if got := sent(s, Args{"first": 1, "second": 2, "item_list": []any{}, "other": 3}); got != "a panic" {
		t.Errorf("an unknown name gives %s, want a panic", got)
	}
}

func sent(s *Script, args Args) (values string) {
	defer func() {
		if recover() != nil {
			values = "a panic"
		}
	}()
	return fmt.Sprint(s.inOrder(args))
}
