package dispatcher

import (
	"log/slog"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/testenv/keepalive"
)

func TestAnIdleConnectionOutlastsThatOfALoadBalancer(t *testing.T) {
	s := &Service{log: slog.New(slog.DiscardHandler), stopWaits: func() {}}
	if idle := keepalive.IdleTime(t, s.Serve, "/healthz"); idle < 620*time.Second {
		t.Errorf("it is closed after %s", idle)
	}
}
