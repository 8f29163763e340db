//go:build linux

package faults_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// BenchmarkSyncAlways reports what it costs to make JetStream safe from a power
// failure. Two fleets take turns, one job at a time.
func BenchmarkSyncAlways(b *testing.B) {
	fleets := []*fleet.Fleet{fleet.Start(b, fleet.Config{Workers: 1}), fleet.Start(b, fleet.Config{Workers: 1, JetStream: "sync_interval: always"})}
	for name, step := range map[string]string{"3B": "print ok", "589kB": printMany} {
		b.Run(name, func(b *testing.B) {
			var times [2][]time.Duration
			for b.Loop() {
				for i, f := range fleets {
					began := time.Now()
					job, err := f.Client.Run(b.Context(), f.Job(step))
					times[i] = append(times[i], time.Since(began))
					testenv.Must(b, err)
					if job.Status != api.StatusSucceeded || job.OutputLost {
						b.Fatalf("the job is %+v", job.JobInfo)
					}
				}
			}
			median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() * 1000 }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(0), "default-ms")
			b.ReportMetric(median(1), "always-ms")
			b.ReportMetric(median(1)/median(0), "ratio")
		})
	}
}
