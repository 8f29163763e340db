//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

const (
	checkedCases = 200
	// sameNumber is a testlib checker.
	sameNumber = `#include <stdio.h>
int main(int argc, char **argv) {
	long got, want;
	return fscanf(fopen(argv[2], "r"), "%ld", &got) != 1 || fscanf(fopen(argv[3], "r"), "%ld", &want) != 1 || got != want;
}`
)

// benchChecker measures what a native checker adds to a case of the cheapest kind.
func benchChecker(ctx context.Context, b *bench) error {
	s, err := b.startStack(ctx)
	if err != nil {
		return err
	}
	plain := api.JobRequest{Template: template.Polyglot, Argv: []string{"cat"}}
	for i := range checkedCases {
		number := fmt.Sprintln(i)
		plain.Cases = append(plain.Cases, api.Case{Stdin: number, Expected: &number})
	}
	checked := plain
	checked.Checker = &api.JudgeProgram{Language: "c", Code: new(sameNumber)}
	if err := s.awaitTemplate(ctx, template.Polyglot); err != nil {
		return err
	}
	if err := s.succeed(ctx, checked); err != nil { // which builds the checker
		return err
	}
	perCase := func(job api.JobRequest) func() (float64, error) {
		return func() (float64, error) {
			started := time.Now()
			err := s.succeed(ctx, job)
			return milliseconds(time.Since(started)) / checkedCases, err
		}
	}
	ours, baseline, err := b.alternate(perCase(checked), perCase(plain))
	if err == nil {
		b.add(row{what: "a case with a native checker", unit: " ms", ours: ours, against: "a plain case", baseline: baseline, target: atMost(2.5)})
	}
	return err
}
