package judge

import (
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

func TestToleranceForgivesRoundingButNoWrongInteger(t *testing.T) {
	long := strings.Repeat("7", 5000)
	for _, c := range []struct {
		output, expected string
		tolerance        float64
		passes           bool
	}{
		// No tolerance and no spelling passes a wrong integer.
		{"1000000006", "1000000007", 1e-6, false},
		{"1000000006.0", "1000000007", 1e-6, false},
		{"1.000000006e9", "1000000007", 1e-6, false},
		{"1000000006.5", "1000000007", 1e-6, false},
		{"1000000007.5", "1000000007", 1e-6, false},
		{"-1000000006", "-1000000007", 1e-6, false},
		{"1000000000000000001", "1000000000000000000", 0, false},
		{"1000000000000000001", "1000000000000000000", 1e-6, false},
		{"1e+18", "1000000000000000001", 1e-6, false},
		{long + "1", long + "2", 1e-6, false},
		{long + "1.1", long + "2", 1e-6, false},
		{"3", "2", 5, false},
		{"-2", "2", 5, false},

		// The right integer passes in any spelling.
		{"2.0", "2", 0, true},
		{"+002", "2", 0, true},
		{"0.2e1", "2", 0, true},
		{"1e+18", "1000000000000000000", 0, true},
		{"-0", "0", 0, true},
		{"0", "-0.000", 0, true},
		{long + ".000", long, 0, true},

		// An answer file may write a real number that happens to be whole without a point.
		{"2.0000000001", "2", 1e-6, true},
		{"1.9999999999", "2", 1e-6, true},
		{"1000000006.9999999", "1000000007", 1e-6, true},
		{"-1e-9", "0", 1e-6, true},
		{"2.0000000001", "2", 0, false},
		{"2.001", "2", 1e-6, false},

		// A point or an exponent asks for the whole tolerance.
		{"1000000006", "1000000007.0", 1e-6, true},
		{"1000000001", "1e9", 1e-6, true},
		{"1000002000", "1e9", 1e-6, false},

		// Decimals are compared as they are written, and not as the nearest float64.
		{"0.10000000000000001", "0.1", 0, false},
		{"0.10000000000000001", "0.1", 1e-18, false},
		{"0.10000000000000001", "0.1", 1e-17, true},
		{".10", "0.1", 0, true},
		{"1e-400", "0.0", 0, false},
		{"1e-400", "0.0", 1e-6, true},
		{"1.1", "1.0", 0.1, true},
		{"1.1000000000000000001", "1.0", 0.1, false},
		{"1.0000001e999", "1e999", 1e-6, true},
		{"1.1e999", "1e999", 1e-6, false},
		{"0." + long, "0.7777778", 1e-6, true},

		// An exponent costs no memory, however large it is.
		{"1e2000000000", "1.0", 1e-6, false},
		{"1e-2000000000", "1.0", 1e-6, false},
		{"1e-2000000000", "1e2000000000", 1e-6, false},
		{"1e99999999999999999999", "1.0", 1e-6, false},

		{".", "0", 1, false},
		{"-", "0", 1, false},
		{"e5", "0", 1, false},
		{"1e", "1", 1, false},
		{"--1", "1", 1, false},
		{"1.0.0", "1", 1, false},
		{"1_0", "10", 1, false},
	} {
		if got := match([]byte(c.output), []byte(c.expected), api.CompareFloat, c.tolerance); got != c.passes {
			t.Errorf("%.40s against %.40s with the tolerance %v: got %v", c.output, c.expected, c.tolerance, got)
		}
	}
}

func BenchmarkMatchDecimals(b *testing.B) {
	output, expected := []byte(strings.Repeat("1234.5678901 ", 1000)), []byte(strings.Repeat("1234.567890 ", 1000))
	for b.Loop() {
		if !match(output, expected, api.CompareFloat, api.DefaultTolerance) {
			b.Fatal("they do not match")
		}
	}
}
