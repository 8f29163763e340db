//go:build linux

package tenants_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// lostReply marks a request that the second dispatcher gets to Redis, and never hears of again.
const lostReply = "reply-is-lost"

// lossyRedis returns the address of a proxy to the stack's Redis.
func lossyRedis() (redisURL string, stop func(), err error) {
	target, err := url.Parse(stack.RedisURL)
	if err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	var links sync.WaitGroup
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", target.Host)
		if err != nil {
			return
		}
		defer func() { _ = far.(*net.TCPConn).CloseWrite() }() // Redis acts on all that it has, and then hangs up
		links.Go(func() {
			defer far.Close()
			_, _ = io.Copy(near, far)
		})
		for piece := make([]byte, 1<<20); err == nil; {
			var n int
			if n, err = near.Read(piece); bytes.Contains(piece[:n], []byte(lostReply)) {
				_ = near.Close()
			}
			_, _ = far.Write(piece[:n])
		}
	}
	links.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			links.Go(func() { relay(near) })
		}
	})
	proxied := *target
	proxied.Host = listener.Addr().String()
	return proxied.String(), func() {
		_ = listener.Close()
		links.Wait()
	}, nil
}

func TestJobWhoseAcceptanceIsUnclearIsAudited(t *testing.T) {
	c := member(t, "unlucky")
	c.at(second).accepted("POST /v1/jobs?wait=5m", `{"shell": "true"}`) // Redis now has the script, and the dispatcher the image
	c.at(second).refused(api.CodeUnavailable, "POST /v1/jobs", `{"id": "`+lostReply+`", "shell": "echo ran"}`)
	testenv.Eventually(t, "the job exists", func() bool { return c.call("GET /v1/jobs/"+lostReply, "").status == 200 })
	if job := must(c.Wait(t.Context(), lostReply))(t); job.Stdout != "ran\n" || auditLines(t, "job="+lostReply, "token_id="+c.id, "outcome=unavailable") != 1 {
		t.Errorf("the job is %s, and needs one line", job.Status)
	}
}

// stall sends the start of a body of unknown length, and no more until the connection is closed.
// Each of the headers is written as "Name: value".
func (c caller) stall(line string, size int, headers ...string) net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(c.url, "http://")))(c.t)
	headers = append(headers, "Host: x", "Authorization: Bearer "+c.token, "Transfer-Encoding: chunked")
	var sending sync.WaitGroup
	sending.Go(func() {
		fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n%x\r\n%s\r\n", line, strings.Join(headers, "\r\n"), size, strings.Repeat(" ", size))
	})
	c.t.Cleanup(func() {
		_ = conn.Close()
		sending.Wait()
	})
	return conn
}

func TestStalledBodiesHoldUpOnlyTheirOwnTenant(t *testing.T) {
	slow, other := member(t, "slow"), member(t, "neighbour")
	var stalled []net.Conn
	for range 8 {
		conn := slow.stall("POST /v1/jobs", 300<<10, "Expect: 100-continue")
		// The dispatcher answers so when it starts to read the body.
		const reading = "HTTP/1.1 100 Continue\r\n\r\n"
		if got := must(io.ReadAll(io.LimitReader(conn, int64(len(reading)))))(t); string(got) != reading {
			t.Fatalf("the dispatcher answered %q", got)
		}
		stalled = append(stalled, conn)
	}
	other.accepted("POST /v1/batches/check", `{"rows": []`+strings.Repeat(" ", 300<<10)+`}`)
	// Had the neighbour waited for one of them, that one would have been cut off, and could not be completed.
	for _, conn := range stalled {
		// The start is in one Write, which holds the connection's lock until it is done.
		must(io.WriteString(conn, "2\r\n[]\r\n0\r\n\r\n"))(t)
	}
	for _, conn := range stalled {
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testenv.Must(t, err)
		body := must(io.ReadAll(reply.Body))(t)
		testenv.Must(t, reply.Body.Close())
		if !strings.Contains(string(body), "a JSON object starts with {") {
			t.Errorf("a stalled body was not read to its end: %s", body)
		}
	}
}

func TestUploadsUnderWayCountAsStored(t *testing.T) {
	c, content := member(t, "uploader"), strings.Repeat("a", 600<<10)
	stalled := c.stall("PUT /v1/blobs/"+api.Digest(nil), 900<<10)
	// Under a wrong digest nothing is ever stored, so only the stalled upload can fill the quota.
	probe := func(code api.Code) func() bool {
		return func() bool {
			return strings.Contains(c.call("PUT /v1/blobs/"+api.Digest([]byte("x")), content).body, string(code))
		}
	}
	full := probe(api.CodeQuotaExceeded)
	testenv.Eventually(t, "the stalled upload takes up room", func() bool {
		if full() {
			return true
		}
		_ = stalled.Close() // the probe may have come first, and had it refused
		stalled = c.stall("PUT /v1/blobs/"+api.Digest(nil), 900<<10)
		time.Sleep(100 * time.Millisecond)
		return false
	})
	testenv.Must(t, stalled.Close())
	testenv.Eventually(t, "its room is free again", probe(api.CodeDigestMismatch))
}
