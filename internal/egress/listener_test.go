package egress

import (
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/share"
)

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestFullWorkerShutsNoCellOrTenantOut(t *testing.T) {
	const tenantsShare = 2
	g, logged := &Gateway{sharedSlots: share.NewLimiter(3, 2)}, make(lines, 2)
	// fill opens a cell and idle connections to it, and then one with a request that the proxy answers itself.
	fill := func(tenant string, idle int) (first, last net.Conn) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(g.Serve(listener, tenant, Rules{}, slog.New(slog.NewTextHandler(logged, nil))))
		for i := range idle + 1 {
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = conn.Close() })
			if last = conn; i == 0 {
				first = conn
			}
		}
		_, _ = io.WriteString(last, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		return first, last
	}
	served := func(conn net.Conn) {
		t.Helper()
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		if answer, err := io.ReadAll(conn); !strings.HasPrefix(string(answer), "HTTP/1.1 400") {
			t.Fatalf("got %q, and %v", answer, err)
		}
	}

	first, waiting := fill("heavy", ownConnections+tenantsShare)
	if line := <-logged; !strings.Contains(line, "whole share") {
		t.Fatalf("logged %q", line)
	}
	_, otherCell := fill("heavy", ownConnections-1)
	served(otherCell)
	_, otherTenant := fill("light", ownConnections)
	served(otherTenant)
	_ = first.Close()
	served(waiting)
}
