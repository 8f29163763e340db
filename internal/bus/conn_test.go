//go:build linux

package bus_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/testenv"
)

func TestNudgeReachesItsWorker(t *testing.T) {
	f := newFixture(t, usualStreams)
	mine, stop := f.Bus.Nudges("one")
	defer stop()
	others, stopOthers := f.Bus.Nudges("two")
	defer stopOthers()
	f.Bus.Nudge("one")
	if <-mine; len(others) != 0 {
		t.Error("another worker was nudged")
	}
}

func TestOpenTellsOutagesFromMistakesAndShowsNoSecret(t *testing.T) {
	server, gone := testenv.StartNATS(t), testenv.StartNATS(t)
	gone.Stop()
	for url, outage := range map[string]bool{
		"nats://s3cret@" + server.Addr(): false, "nats://s3cret@127.0.0.1:port": false, "nats://s3cret@" + gone.Addr(): true,
	} {
		_, err := bus.Open(url, "test", testenv.Logger(t))
		if err == nil || errors.Is(err, bus.ErrUnavailable) != outage || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", url, err)
		}
	}
	if got := bus.PublicURL("nats://u:p@ss@a:1,token@b:2,tls://c:3"); got != "nats://a:1,b:2,tls://c:3" {
		t.Errorf("the public URL is %q", got)
	}
}
