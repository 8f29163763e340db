package mcpserver

import (
	"testing"
	"time"

	"github.com/sandq/sandq/internal/testenv/keepalive"
)

func TestAnIdleConnectionOutlastsThatOfALoadBalancer(t *testing.T) {
	if idle := keepalive.IdleTime(t, New(Config{}).ServeListener, Path); idle < 620*time.Second {
		t.Errorf("it is closed after %s", idle)
	}
}
