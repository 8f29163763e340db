package judge

import (
	"testing"

	"github.com/sandq/sandq/api"
)

func match(output, expected []byte, mode api.Compare, tolerance float64) bool {
	difference, err := comparison{mode: mode, tolerance: tolerance}.firstDifference(output, expected)
	return difference == "" && err == nil
}

func TestADifferenceSaysWhereItIs(t *testing.T) {
	asJSON, folded := comparison{mode: api.CompareJSON}, comparison{mode: api.CompareJSON, ignoreCase: true}
	for _, c := range []struct {
		how                          comparison
		output, expected, difference string
	}{
		{comparison{mode: api.CompareTokens}, " a\n\nb ", "a b", ""},
		{comparison{mode: api.CompareTokens}, "a 1.0", "a 1", `word 2: expected "1", got "1.0"`},
		{comparison{}, "a\nb", "a", `line 2: expected the end of the output, got "b"`},
		{comparison{}, "", "a", `line 1: expected "a", got the end of the output`},
		{comparison{ignoreCase: true}, "ÉA", "éa", ""},
		{comparison{ignoreCase: true}, "\xff", "\xfe", `line 1: expected "\xfe", got "\xff"`},
		{asJSON, `{"b": 1e2, "\u0061": [0.1, -0]}`, `{"a":[0.10000000000000001,0],"b":100}`, ""},
		{asJSON, "1\n2", "1 2", ""},
		{asJSON, "1 2", "1", "expected the end of the output, got 2"},
		{asJSON, "[1]", "[1, 2]", "at /1: expected 2, got the end of the list"},
		{asJSON, "9007199254740993", "9007199254740992", "expected 9007199254740992, got 9007199254740993"},
		{asJSON, `"1"`, "1", `expected 1, got "1"`},
		{asJSON, "false", "true", "expected true, got false"},
		{asJSON, "", "null", "the output is not JSON: it is empty"},
		{folded, `{"a": "X"}`, `{"a": "x"}`, ""},
		{folded, `{"A": "x"}`, `{"a": "x"}`, `at /a: expected "a", got "A"`},
	} {
		if got, err := c.how.firstDifference([]byte(c.output), []byte(c.expected)); got != c.difference || err != nil {
			t.Errorf("%q against %q: got %q and %v", c.output, c.expected, got, err)
		}
	}
	if match([]byte(`{"a": 1, "a": 2}`), []byte(`{"a": 2}`), api.CompareJSON, 0) {
		t.Error("an object with two values for a key passes")
	}
}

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
