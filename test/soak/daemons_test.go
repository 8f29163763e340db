//go:build linux

package soak_test

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/testenv"
)

// allowedGrowth is how much each metric of a daemon may have grown after all the work. Pools of
// connections have filled by then. next_gc_bytes stands in for the live heap.
var allowedGrowth = map[string]float64{"process_open_fds": 16, "go_goroutines": 16, "go_memstats_next_gc_bytes": 32 << 20}

// footprints has a value for each daemon and metric.
type footprints map[[2]string]float64

func (s *soak) measureDaemons(t *testing.T) footprints {
	found := footprints{}
	for daemon, url := range map[string]string{"dispatcher": s.dispatcherURL, "worker": s.workerURL} {
		reply, err := http.Get(url + "/metrics")
		testenv.Must(t, err)
		page := must(io.ReadAll(reply.Body))(t)
		_ = reply.Body.Close()
		for metric := range allowedGrowth {
			value := regexp.MustCompile(`(?m)^` + metric + ` (.*)$`).FindSubmatch(page)[1]
			found[[2]string{daemon, metric}] = must(strconv.ParseFloat(string(value), 64))(t)
		}
	}
	return found
}

// expectDaemonsAsBefore waits up to 5 minutes, in which even an idle Go program collects its garbage twice.
func (s *soak) expectDaemonsAsBefore(t *testing.T, before footprints) {
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
		now, grown := s.measureDaemons(t), false
		for key := range now {
			grown = grown || now[key] > before[key]+allowedGrowth[key[1]]
		}
		if grown && time.Now().Before(deadline) {
			continue
		}
		for key := range now {
			t.Logf("%s: %s went from %.0f to %.0f", key[0], key[1], before[key], now[key])
		}
		if grown {
			t.Errorf("the growth is above %v", allowedGrowth)
		}
		return
	}
}
