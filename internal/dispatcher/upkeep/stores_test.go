package upkeep

import (
	"testing"
	"time"
)

func TestOutputOutlastsTheOldestBatchUpToSevenRetentions(t *testing.T) {
	const hour = time.Hour
	for batch, want := range map[time.Duration]time.Duration{0: 25 * hour, hour: 25 * hour, 47 * hour: 54 * hour, 1000 * hour: 168 * hour} {
		if got := outputAge(24*hour, nil, batch); got != want {
			t.Errorf("with a batch of %s, output is kept for %s, want %s", batch, got, want)
		}
	}
}
