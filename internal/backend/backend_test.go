//go:build linux

package backend_test

import (
	"log/slog"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// lines passes on each line of a log.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestConnectWaitsForServersThatStartLate(t *testing.T) {
	redis, nats := testenv.StartRedis(t), testenv.StartNATS(t)
	redis.Kill()
	nats.Stop()
	logged, connected := make(lines, 100), make(chan error)
	var b *backend.Backend
	go func() {
		var err error
		b, err = backend.Connect(t.Context(), backend.Config{RedisURL: redis.URL(), NATSURL: nats.URL()}, slog.New(slog.NewTextHandler(logged, nil)))
		connected <- err
	}()
	if line := <-logged; !strings.Contains(line, "cannot reach") || !strings.Contains(line, redis.Addr()) || strings.Contains(line, redis.Password) {
		t.Errorf("logged %q", line)
	}
	redis.Restart(t)
	nats.Restart(t)
	testenv.Must(t, <-connected)
	defer b.Close()
	testenv.Must(t, b.Ping(t.Context()))
	nats.Stop()
	if err := b.Ping(t.Context()); !backend.Temporary(err) {
		t.Errorf("without NATS: %v", err)
	}
}

// A Connect that waited for any of these would never return.
func TestMistakesAreRefusedAtOnceWithoutShowingSecrets(t *testing.T) {
	redis, nats, forgetful := testenv.StartRedis(t), testenv.StartNATS(t), testenv.StartRedis(t, "appendfsync everysec")
	for want, cfg := range map[string]backend.Config{
		"write it as redis://": {RedisURL: "redis://:s3cret@127.0.0.1:port", NATSURL: nats.URL()},
		"WRONGPASS":            {RedisURL: "redis://:s3cret@" + redis.Addr(), NATSURL: nats.URL()},
		"NOAUTH":               {RedisURL: "redis://" + redis.Addr(), NATSURL: nats.URL()},
		"--allow-unsafe-redis": {RedisURL: forgetful.URL(), NATSURL: nats.URL()},
		"write it as nats://":  {RedisURL: redis.URL(), NATSURL: "nats://s3cret@127.0.0.1:port"},
		"correct the token":    {RedisURL: redis.URL(), NATSURL: "nats://s3cret@" + nats.Addr()},
	} {
		if _, err := backend.Connect(t.Context(), cfg, testenv.Logger(t)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	b, err := backend.Connect(t.Context(), backend.Config{RedisURL: forgetful.URL(), NATSURL: nats.URL(), AllowUnsafeRedis: true}, testenv.Logger(t))
	testenv.Must(t, err)
	b.Close()
}
