//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// portServers has a web server on port 8000 that describes each request, and on
// port 8001 a server that answers once it has read to the end.
const portServers = `
import http.server, json, socketserver, threading

class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def handle_any(self):
        if self.path == "/drop":
            print("dropped", flush=True)
            self.close_connection = True
            return
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
            return
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        reply = json.dumps({"line": self.command + " " + self.path, "body": body, "headers": str(self.headers)}).encode()
        self.send_response(200)
        self.send_header("Set-Cookie", "a=b")
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)
    do_GET = do_POST = do_PROPFIND = handle_any

class Echo(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read())

echo = socketserver.ThreadingTCPServer(("127.0.0.1", 8001), Echo)
web = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Web)
threading.Thread(target=echo.serve_forever).start()
print("listening", flush=True)
web.serve_forever()
`

func TestPorts(t *testing.T) {
	s := newLiveSession(t)
	server := s.background(api.JobRequest{Argv: []string{"python3", "-c", portServers}})
	s.awaitOutput(server, "listening")
	ports := "/v1/sessions/" + s.id + "/ports/"

	t.Run("pass a request, but none of our headers", func(t *testing.T) {
		const target = "/a%2Fb/c%20d?x=1;y&x=%zz"
		for _, method := range []string{"POST", "PROPFIND"} {
			r := s.call(t, method+" "+ports+"8000"+target, "content", "X-Mine: yes", "Cookie: secret=1")
			got := decode[struct{ Line, Body, Headers string }](t, r)
			if got.Line != method+" "+target || got.Body != "content" || !strings.Contains(got.Headers, "X-Mine: yes") {
				t.Errorf("the server got %+v", got)
			}
			for _, private := range []string{s.token, "Authorization", "Sandq-", "secret"} {
				if strings.Contains(got.Headers, private) {
					t.Errorf("the server saw %s in %s", private, got.Headers)
				}
			}
			if h := r.header; h.Get("Set-Cookie") != "" || !strings.HasPrefix(h.Get("Content-Security-Policy"), "sandbox") || h.Get(api.PortHeader) != "8000" {
				t.Errorf("the reply has %v", h)
			}
		}
	})
	t.Run("need the tenant's token", func(t *testing.T) {
		s.call(t, "GET "+ports+"8000/", "", "Authorization: ").refusal(t, api.CodeUnauthenticated)
		s.call(t, "GET "+ports+"8000/", "", "Authorization: Bearer wrong").refusal(t, api.CodeUnauthenticated)
		s.other.call(t, "GET "+ports+"8000/", "", "Sandq-Tenant: default").refusal(t, api.CodeSessionNotFound)
		if _, err := s.other.DialPort(t.Context(), s.id, 8001); !isRefusal(err, api.CodeSessionNotFound) {
			t.Errorf("another tenant got %v", err)
		}
	})
	t.Run("say what is wrong, and repeat nothing", func(t *testing.T) {
		s.call(t, "GET "+ports+"8002/", "").refusal(t, api.CodePortClosed)
		s.call(t, "GET "+ports+"65536/", "").refusal(t, api.CodeInvalidRequest)
		if _, err := s.DialPort(t.Context(), s.id, 8002); !isRefusal(err, api.CodePortClosed) {
			t.Errorf("got %v", err)
		}
		s.call(t, "POST "+ports+"8000/drop", "").refusal(t, api.CodePortFailed)
	})
	t.Run("pass an upgrade", func(t *testing.T) {
		response := s.open(t, "GET "+ports+"8000/", nil, "Connection: Upgrade", "Upgrade: websocket")
		defer response.Body.Close()
		if response.StatusCode != http.StatusSwitchingProtocols {
			t.Fatalf("got %s", response.Status)
		}
		_, err := io.WriteString(response.Body.(io.Writer), "both ways\n")
		testenv.Must(t, err)
		if got, err := io.ReadAll(response.Body); string(got) != "BOTH WAYS\n" {
			t.Errorf("got %q, %v", got, err)
		}
	})
	t.Run("are forwarded as TCP, with a half-close", func(t *testing.T) {
		cmd := s.command(t, "cmd/sandq", "session", "forward", s.id, "0:8001")
		stdout, err := cmd.StdoutPipe()
		testenv.Must(t, errors.Join(err, cmd.Start()))
		defer func() { testenv.Must(t, errors.Join(cmd.Process.Signal(syscall.SIGINT), cmd.Wait())) }()
		address, err := bufio.NewReader(stdout).ReadString('\n')
		testenv.Must(t, err)
		conn, err := net.Dial("tcp", strings.TrimSpace(address))
		testenv.Must(t, err)
		defer conn.Close()
		sent := make([]byte, 3<<20+1)
		_, _ = rand.Read(sent)
		_, err = conn.Write(sent)
		testenv.Must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("got %d bytes back (%v), want the %d that were sent", len(got), err, len(sent))
		}
	})

	testenv.Must(t, s.Signal(t.Context(), server, "KILL"))
	if job := s.wait(t, server); job.Stdout != "listening\ndropped\n" {
		t.Errorf("the server printed %q", job.Stdout)
	}
}
