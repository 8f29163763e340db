//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

// sample is the values that one figure took.
type sample []float64

// quantile interpolates between the two nearest values.
func (s sample) quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

func (s sample) median() float64 { return s.quantile(0.5) }

func (s sample) describe(unit string) string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return number(s[0]) + unit
	}
	return fmt.Sprintf("%s%s (%s to %s)", number(s.median()), unit, number(slices.Min(s)), number(slices.Max(s)))
}

func number(v float64) string {
	if v >= 100 || v == math.Trunc(v) {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func ratio(v float64) string {
	if v > 0 && v < 0.5 {
		return "1/" + number(1/v)
	}
	return number(v) + "x"
}

// target bounds a row's ratio, or its figure if it has no baseline.
type target struct {
	words string
	bound float64
	holds func(value float64) bool
}

func atMost(bound float64) *target {
	return &target{"at most", bound, func(v float64) bool { return v <= bound }}
}

func atLeast(bound float64) *target {
	return &target{"at least", bound, func(v float64) bool { return v >= bound }}
}

func under(bound float64) *target {
	return &target{"under", bound, func(v float64) bool { return v < bound }}
}

// row is one line of the report. Its baseline and target are optional.
type row struct {
	what string
	// unit follows each number as it is, so most start with a space.
	unit           string
	ours, baseline sample
	against        string
	target         *target
}

type report struct {
	rows  []row
	notes []string
}

func (r *report) add(rows ...row) { r.rows = append(r.rows, rows...) }

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// all adds a row that is met only if every one of total counted.
func (r *report) all(what string, counted, total int) {
	r.add(row{what: what, unit: fmt.Sprintf(" of %d", total), ours: sample{float64(counted)}, target: atLeast(float64(total))})
}

// print fails if a target was missed.
func (r *report) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tSANDQ\tBASELINE\t\tRATIO\tTARGET\t")
	missed := 0
	for _, row := range r.rows {
		value, show := row.ours.median(), func(v float64) string { return number(v) + row.unit }
		var compared, wanted, verdict string
		if row.baseline != nil {
			value, show = value/row.baseline.median(), ratio
			compared = ratio(value)
		}
		if t := row.target; t != nil {
			if wanted, verdict = t.words+" "+show(t.bound), "met"; !t.holds(value) {
				verdict = "MISSED"
				missed++
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			row.what, row.ours.describe(row.unit), row.against, row.baseline.describe(row.unit), compared, wanted, verdict)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, note := range r.notes {
		fmt.Fprintln(w, note)
	}
	if missed > 0 {
		return fmt.Errorf("targets missed: %d", missed)
	}
	return nil
}
