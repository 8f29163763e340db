package batchrun_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/client/batchrun"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The second run finds the batch of the first, and runs no row again.
func Example() {
	c, err := client.FromEnv()
	check(err)
	defer c.Close()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)

	const jobs = `{"shell": "echo hello"}
{"shell": "exit 3"}`
	for range 2 {
		runner, err := batchrun.Open(strings.NewReader(jobs), batchrun.Options{
			Out: filepath.Join(dir, "results.jsonl"),
			OnEvent: func(event batchrun.Event) {
				if started, ok := event.(batchrun.Started); ok {
					fmt.Println("resumed:", started.Resumed)
				}
			},
		})
		check(err)
		summary, err := runner.Run(context.Background(), c)
		runner.Close()
		check(err)
		fmt.Println(summary.WithVerdict(), "of", summary.Rows, "have a verdict:", summary.Verdicts)
	}
	// Output:
	// resumed: false
	// 2 of 2 have a verdict: map[failed:1 succeeded:1]
	// resumed: true
	// 2 of 2 have a verdict: map[failed:1 succeeded:1]
}
