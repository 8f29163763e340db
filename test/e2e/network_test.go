//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/worker"
)

// outerServer returns a server, not yet started, on an address of the worker's
// loopback that a cell's programs do not take for their own.
func outerServer(t *testing.T, handler http.Handler) *httptest.Server {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	testenv.Must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	t.Cleanup(server.Close)
	return server
}

// site answers with the path. It holds a request for /hold until its caller has gone.
type site struct {
	address        string
	requests, held atomic.Int64
}

func newSite(t *testing.T) *site {
	s := new(site)
	server := outerServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		_, _ = io.WriteString(w, r.URL.Path+"\n")
		if r.URL.Path == "/hold" {
			s.held.Add(1)
			defer s.held.Add(-1)
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	server.Start()
	s.address = server.Listener.Addr().String()
	return s
}

// get returns a command that prints a page, through whatever proxy the variables name.
func (s *site) get(path string) string {
	return fmt.Sprintf(`python3 -c 'import urllib.request as r; print(r.urlopen("http://%s%s").read().decode(), end="")'`, s.address, path)
}

// addWorker starts one that leaves its sessions to the next of its name.
func (s *stack) addWorker(t *testing.T, group, name string) (stop func()) {
	cfg := worker.DefaultConfig()
	cfg.RedisURL, cfg.NATSURL, cfg.Socket = s.dev.RedisURL, s.dev.NATSURL, s.dev.Socket
	cfg.Dir, cfg.Guest = filepath.Join(s.dir, name), filepath.Join(testDir, runner.GuestName)
	cfg.ID, cfg.Group, cfg.Slots, cfg.DrainTimeout, cfg.SessionsOnStop = name+"-"+filepath.Base(s.dir), group, 2, 0, worker.KeepSessions
	return runWorker(t, cfg)
}

func under(template string, request api.JobRequest) api.JobRequest {
	request.Template = template
	return request
}

// The tarball stands for the built-in image, which a network would have built anew with certificates.
const networkTemplates = `templates:
  default: {pool: {min: 0}}
  online: &online
    image: {tarball: %q}
    network: {allow: [%q]}
    warm: true
    languages:
      script: {file: build.sh, build: [bash, "{file}"], run: [bash, program]}
    pool: {min: 0}
  kept: {<<: *online, group: kept}
`

func TestNetwork(t *testing.T) {
	allowed, other := newSite(t), newSite(t)
	tarball, err := testenv.DefaultImage()
	testenv.Must(t, err)
	s := private(t, fmt.Sprintf(networkTemplates, tarball, allowed.address))
	direct := func(to *site) string {
		return "(exec 3<>/dev/tcp/" + strings.Replace(to.address, ":", "/", 1) + ") 2>/dev/null || echo closed"
	}

	t.Run("is absent by default", func(t *testing.T) {
		script := direct(allowed) + "; env | grep -ci _proxy; tail -n +2 /proc/net/tcp | wc -l"
		expect(t, s.run(t, shell(script)), api.StatusSucceeded, "closed\n0\n0\n")
	})
	t.Run("leads only through the proxy, to what is listed", func(t *testing.T) {
		expect(t, s.run(t, under("online", shell(allowed.get("/a")+"; "+direct(allowed)+"; grep -c : /proc/net/dev"))), api.StatusSucceeded, "/a\nclosed\n1\n")
		job := s.run(t, under("online", shell(other.get("/b"))))
		if want := other.address + " matches no rule of the template's allow-list (" + allowed.address + ")"; !strings.Contains(job.Stderr, want) || other.requests.Load() != 0 {
			t.Errorf("after %d requests, stderr is %s", other.requests.Load(), job.Stderr)
		}
	})
	t.Run("serves code, and leaves a job its localhost", func(t *testing.T) {
		code := fmt.Sprintf(`import http.server, threading, urllib.request as r
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
print([r.urlopen(url).status for url in (f"http://localhost:{own.server_port}", f"http://127.0.0.1:{own.server_port}", "http://%s")])`, allowed.address)
		testenv.Eventually(t, "a fork of the warm interpreter has run it", func() bool {
			job := s.run(t, under("online", python(code)))
			expect(t, job, api.StatusSucceeded, "[200, 200, 200]\n")
			return job.Warm || t.Failed()
		})
	})
	t.Run("serves a build and each case", func(t *testing.T) {
		job := s.run(t, api.JobRequest{
			Template: "online", Language: "script", Code: new(allowed.get("/build") + " > built"),
			Files: map[string]api.File{"program": {Text: new("cat built; " + allowed.get("/case"))}},
			Cases: []api.Case{expecting("", "/build\n/case"), expecting("", "/build\n/case")},
		})
		expectCases(t, job, api.StatusSucceeded, 2, "succeeded:true succeeded:true")
	})
	hold := fmt.Sprintf("exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'GET http://%s/hold HTTP/1.0\\r\\n\\r\\n' >&3; grep -m1 /hold <&3; sleep 300 &", allowed.address)
	t.Run("ends with the cell, and leaves no trace for the next", func(t *testing.T) {
		for range slots + 1 {
			expect(t, s.run(t, under("online", shell("tail -n +2 /proc/net/tcp | wc -l; "+hold))), api.StatusSucceeded, "1\n/hold\n")
		}
		testenv.Eventually(t, "the connections are closed", func() bool { return allowed.held.Load() == 0 })
	})
	t.Run("serves a session, after a restart and a fork too", func(t *testing.T) {
		stop := s.addWorker(t, "kept", "keeper")
		c := conversation{s, t, decode[api.Session](t, s.call(t, "POST /v1/sessions", `{"template": "kept"}`)).ID}
		c.prints(python("import urllib.request as r; print(r.urlopen('http://"+allowed.address+"').status)"), "200\n")
		stop()
		s.addWorker(t, "kept", "keeper")
		c.prints(shell(allowed.get("/adopted")), "/adopted\n")
		fork := conversation{s, t, decode[api.SessionList](t, c.ask("POST /fork", `{"keys": ["fork"]}`)).Sessions[0].ID}
		fork.prints(shell(hold), "/hold\n")
		fork.prints(shell(other.get("/")+" 2>&1 | grep -c 'Error 403'"), "1\n")
		if allowed.held.Load() != 1 {
			t.Error("a session's connection did not outlive its job")
		}
		c.becomes("DELETE ", "", api.SessionEnded)
		fork.becomes("DELETE ", "", api.SessionEnded)
		testenv.Eventually(t, "the connection is closed", func() bool { return allowed.held.Load() == 0 })
	})
}
