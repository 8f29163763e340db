//go:build linux

package main

import (
	"strings"
	"testing"
)

func TestReportFailsExactlyWhenATargetIsMissed(t *testing.T) {
	for _, c := range []struct {
		row
		want string
	}{
		{row{unit: " ms", ours: sample{90, 10, 9}, baseline: sample{150}, target: atMost(1. / 15)}, "10 ms (9 to 90) 150 ms 1/15 at most 1/15 met"},
		{row{unit: " ms", ours: sample{10, 12}, baseline: sample{150}, target: atMost(1. / 15)}, "11 ms (10 to 12) 150 ms 1/13.6 at most 1/15 MISSED"},
		{row{unit: "/s", ours: sample{99}, baseline: sample{10}, target: atLeast(10)}, "99/s 10/s 9.9x at least 10x MISSED"},
		{row{unit: " s", ours: sample{5}, target: under(5)}, "5 s under 5 s MISSED"},
		{row{unit: " s", target: atMost(5)}, "at most 5 s MISSED"},
		{row{unit: " s", ours: sample{7}}, "7 s"},
	} {
		var out strings.Builder
		err := (&report{rows: []row{c.row}}).print(&out)
		_, line, _ := strings.Cut(out.String(), "\n")
		if got := strings.Join(strings.Fields(line), " "); got != c.want || (err != nil) != strings.HasSuffix(c.want, "MISSED") {
			t.Errorf("got %q and the error %v, want %q", got, err, c.want)
		}
	}
}
