//go:build linux

package backend_test

import (
	"context"
	"io"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/testenv"
)

// disguise returns the address of a proxy to a server, which rewrites what the server sends.
func disguise(t *testing.T, server string, rewrite func([]byte) []byte) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	var links sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		links.Wait()
	})
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		links.Go(func() {
			defer far.Close()
			_, _ = io.Copy(far, near)
		})
		for piece := make([]byte, 1<<16); err == nil; {
			var n int
			n, err = far.Read(piece)
			_, _ = near.Write(rewrite(piece[:n]))
		}
	}
	links.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			links.Go(func() { relay(near) })
		}
	})
	return listener.Addr().String()
}

// redisVersion keeps the length of the reply, by taking from the line that follows.
func redisVersion(version string) func([]byte) []byte {
	lines := regexp.MustCompile(`redis_version:\S+\r\n\S+`)
	return func(data []byte) []byte {
		return lines.ReplaceAllFunc(data, func(old []byte) []byte {
			return []byte("redis_version:" + version + "\r\nfiller:" + strings.Repeat("0", len(old)))[:len(old)]
		})
	}
}

func natsInfo(field, value string) func([]byte) []byte {
	pair := regexp.MustCompile(`"` + field + `":[^,]+`)
	return func(data []byte) []byte { return pair.ReplaceAll(data, []byte(`"`+field+`":`+value)) }
}

func TestServersThatAreTooOldAreRefusedAtOnce(t *testing.T) {
	redis, nats := testenv.StartRedis(t), testenv.StartNATS(t)
	asRedis := func(version string) backend.Config {
		return backend.Config{RedisURL: "redis://:" + redis.Password + "@" + disguise(t, redis.Addr(), redisVersion(version)), NATSURL: nats.URL()}
	}
	asNATS := func(field, value string) backend.Config {
		return backend.Config{RedisURL: redis.URL(), NATSURL: "nats://" + nats.Token + "@" + disguise(t, nats.Addr(), natsInfo(field, value))}
	}
	for _, c := range []struct {
		cfg backend.Config
		// want is empty for a server that will do.
		want string
	}{
		{asRedis("6.0.16"), "version 6.0.16, and sandq needs 6.2 or later"},
		{asRedis("5.9.1"), "version 5.9.1, and sandq needs 6.2 or later"},
		{asRedis("6.2.0"), ""},
		{asRedis("10.0.0"), ""},
		{asNATS("version", `"2.9.10"`), "version 2.9.10, and sandq needs 2.11 or later"},
		{asNATS("version", `"2.10.29"`), "version 2.10.29, and sandq needs 2.11 or later"},
		{asNATS("version", `"2.11.0-RC.1"`), ""},
		{asNATS("version", `"3.0.0"`), ""},
		{asNATS("max_payload", "65536"), "max_payload of 65536 bytes, and sandq needs 1048576"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		b, err := backend.Connect(ctx, c.cfg, testenv.Logger(t))
		cancel()
		if err == nil {
			b.Close()
		}
		if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || backend.Temporary(err)) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
