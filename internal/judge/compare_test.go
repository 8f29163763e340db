package judge

import (
	"testing"

	"github.com/sandq/sandq/api"
)

func TestEachModeForgivesOnlyWhatItSays(t *testing.T) {
	for _, c := range []struct {
		output, expected   string
		exact, trim, float bool
	}{
		{"1 2\n", "1 2\n", true, true, true},
		{"", "", true, true, true},
		{"\n \n", "", false, true, true},
		{"1 2 \t\r\n3\n\n\n", "1 2\n3", false, true, true},
		{" 1", "1", false, false, true},
		{"\n1", "1", false, false, true},
		{"1\n\n2", "1\n2", false, false, true},
		{"1", "1\n2", false, false, false},
		{"1\n2", "1", false, false, false},
		{"", "0", false, false, false},
		{"a\u00a0", "a", false, false, false},
		{"\xff\n", "\xfe", false, false, false},
		{"x 0.3333333", "x 0.33333333333", false, false, true},
		{"0.3334", "0.3333", false, false, false},
		{"1e-7", "0", false, false, true},
		{"2000000001.0", "2e9", false, false, true},
		{"nan", "1", false, false, false},
		{"1", "inf", false, false, false},
		{"1e999", "2e999", false, false, false},
		{"nan inf", "nan inf", true, true, true},
		{"0x1p0", "1", false, false, false},
		{"YES", "yes", false, false, false},
	} {
		for mode, want := range map[api.Compare]bool{api.CompareExact: c.exact, api.CompareTrim: c.trim, "": c.trim, api.CompareFloat: c.float} {
			if got := match([]byte(c.output), []byte(c.expected), mode, api.DefaultTolerance); got != want {
				t.Errorf("%q against %q in mode %q: got %v", c.output, c.expected, mode, got)
			}
		}
	}
}
