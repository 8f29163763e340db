package judge

import (
	"bytes"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// precision is how many digits are compared, from the first of the expected number.
// It covers the whole range of a float64 tolerance, and bounds the work that a word of any length can cause.
const precision = 400

// near allows an error that is within the tolerance, either absolutely or relative
// to want. If want is written as an integer, got must also round to it. So 2.0000000001
// can pass for 2, which an answer file may write for a real number, but no other integer can.
func near(got, want []byte, tolerance float64) bool {
	if bytes.Equal(got, want) {
		return true
	}
	integer := !bytes.ContainsAny(want, ".eE")
	if clearlyNear(got, want, tolerance, integer) {
		return true
	}
	g, gotNumber := parseDecimal(string(got))
	w, wantNumber := parseDecimal(string(want))
	switch {
	case !gotNumber || !wantNumber:
		return false
	case g == w:
		return true
	case tolerance == 0 || integer && w.magnitude() >= precision:
		return false
	}
	return exactlyNear(g, w, tolerance, integer)
}

// clearlyNear accepts the numbers that are near whatever float64 has rounded away.
// Those are nearly all, and BenchmarkMatchDecimals takes six times as long without it.
func clearlyNear(got, want []byte, tolerance float64, integer bool) bool {
	g, gotNumber := parseFloat(got)
	w, wantNumber := parseFloat(want)
	allowed := tolerance * max(1, math.Abs(w))
	if integer {
		allowed = min(allowed, 0.5)
	}
	rounding := 1e-14 * max(1, math.Abs(g), math.Abs(w))
	return gotNumber && wantNumber && math.Abs(g-w)+rounding < allowed
}

// parseFloat takes no NaN, infinity or hexadecimal, which match only as text.
func parseFloat(word []byte) (float64, bool) {
	number, err := strconv.ParseFloat(string(word), 64)
	return number, err == nil && len(bytes.Trim(word, "0123456789+-.eE")) == 0
}

func exactlyNear(got, want decimal, tolerance float64, integer bool) bool {
	top := max(want.magnitude(), 0)
	if got.magnitude() > top+precision {
		return false
	}
	// All is counted in the greatest unit that leaves both numbers and 1 whole.
	unit := max(min(got.exponent, want.exponent, 0), top-precision)
	g, w, one := got.in(unit), want.in(unit), decimal{digits: "1"}.in(unit)
	difference := new(big.Int).Sub(g, w)
	difference.Abs(difference)
	if integer && new(big.Int).Lsh(difference, 1).Cmp(one) >= 0 {
		return false
	}
	scale := one
	if w.CmpAbs(one) > 0 {
		scale = w.Abs(w)
	}
	// The shortest spelling is the caller's own: 0.1, and not the float64 nearest to it.
	allowed, finite := new(big.Rat).SetString(strconv.FormatFloat(tolerance, 'e', -1, 64))
	return finite && new(big.Rat).SetFrac(difference, scale).Cmp(allowed) <= 0
}

// decimal is digits × 10^exponent. The digits neither start nor end with 0, and zero
// is the zero value, so equal numbers are equal decimals.
type decimal struct {
	negative bool
	digits   string
	exponent int64
}

func parseDecimal(word string) (_ decimal, ok bool) {
	var exponent int64
	if at := strings.IndexAny(word, "eE"); at >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(word[at+1:], 10, 32); err != nil {
			return decimal{}, false
		}
		word = word[:at]
	}
	word, negative := strings.CutPrefix(word, "-")
	if !negative {
		word = strings.TrimPrefix(word, "+")
	}
	whole, fraction, _ := strings.Cut(word, ".")
	all := whole + fraction
	if all == "" || strings.Trim(all, "0123456789") != "" {
		return decimal{}, false
	}
	digits := strings.TrimRight(all, "0")
	if digits == "" {
		return decimal{}, true
	}
	exponent += int64(len(whole) - len(digits))
	return decimal{negative, strings.TrimLeft(digits, "0"), exponent}, true
}

// magnitude is the least power of ten that is above the number.
func (d decimal) magnitude() int64 { return int64(len(d.digits)) + d.exponent }

// in returns how many whole units of 10^unit the number has.
func (d decimal) in(unit int64) *big.Int {
	count, length := new(big.Int), d.magnitude()-unit
	if d.digits == "" || length <= 0 {
		return count
	}
	kept := d.digits[:min(int64(len(d.digits)), length)]
	count.SetString(kept+strings.Repeat("0", int(length)-len(kept)), 10)
	if d.negative {
		count.Neg(count)
	}
	return count
}
