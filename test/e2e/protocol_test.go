//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// openSession returns the id of a session that ends with the test.
func (c caller) openSession(t *testing.T) string {
	id := decode[api.Session](t, c.call(t, "POST /v1/sessions", "{}")).ID
	t.Cleanup(func() { c.call(t, "DELETE /v1/sessions/"+id, "") })
	return id
}

// The description is made from the route table, so this covers any route that is added.
func TestEveryRouteRefusesABodyThatItCannotUse(t *testing.T) {
	s := shared(t)
	session := s.openSession(t)
	job := s.start(t, api.JobRequest{Argv: []string{"sleep", "600"}, Session: session, Background: true})
	description := decode[struct {
		Paths map[string]map[string]struct {
			RequestBody *struct{ Content map[string]json.RawMessage }
		}
	}](t, s.call(t, "GET /openapi.json", ""))
	known := strings.NewReplacer("/v1/sessions/{id}", "/v1/sessions/"+session, "/v1/jobs/{id}/signal", "/v1/jobs/"+job+"/signal", "{token}", s.token)
	walked := 0
	for path, operations := range description.Paths {
		for method, operation := range operations {
			takesBytes := operation.RequestBody != nil && operation.RequestBody.Content["application/json"] == nil
			if takesBytes || strings.Contains(path, "/ports/") {
				continue
			}
			// A route that wrongly deletes the session must not spoil the rest of the walk.
			target := path
			if method != "delete" {
				target = known.Replace(path)
			}
			line := strings.ToUpper(method) + " " + regexp.MustCompile(`{\w+}`).ReplaceAllString(target, "absent")
			walked++
			t.Run(method+" "+path, func(t *testing.T) {
				_ = s.call(t, line, `{"broken`).refusal(t, api.CodeMalformedJSON)
				_ = s.call(t, line, `name=x`).refusal(t, api.CodeMalformedJSON)
				if !strings.HasSuffix(path, "/run_code") { // SandboxFusion ignores unknown fields
					_ = s.call(t, line, `{"no_such_field": 1}`).refusal(t, api.CodeUnknownField)
				}
			})
		}
	}
	if walked < 60 {
		t.Errorf("the walk found only %d routes", walked)
	}
}

func TestARouteWithoutABodyTakesAnEmptyObject(t *testing.T) {
	s := shared(t)
	session := "/v1/sessions/" + s.openSession(t)
	for _, body := range []string{"", "{}", " { }\r\n", "\n"} {
		snapshot := decode[api.Snapshot](t, s.call(t, "POST "+session+"/snapshot", body))
		decode[api.Snapshot](t, s.call(t, "DELETE /v1/snapshots/"+snapshot.ID, body))
		decode[api.FileInfo](t, s.call(t, "POST "+session+"/files/mkdir?path=made", body))
		decode[api.Session](t, s.call(t, "GET "+session, body))
	}
	_ = s.call(t, "POST "+session+"/release", strings.Repeat(" ", 1<<16)).refusal(t, api.CodeRequestTooLarge)
}

func TestASessionsResultIsJSONTextAsBinOverNATS(t *testing.T) {
	s := shared(t)
	request := python(`result = {"mean": 3, "big": 2**70, "name": "é"}`)
	request.ID, request.Session = api.NewID(), s.openSession(t)
	results := subscribe(t, s.nats(t), "sandq.default.result._."+request.ID)
	overHTTP := s.run(t, request).Result

	msg, err := results.NextMsg(2 * time.Minute)
	testenv.Must(t, err)
	var message map[string]any
	testenv.Must(t, msgpack.Unmarshal(msg.Data, &message))
	overNATS, isBin := message["result"].([]byte)
	if !isBin {
		t.Fatalf("result is the %T %[1]v", message["result"])
	}
	for _, text := range [][]byte{overHTTP, overNATS} {
		var got struct {
			Mean, Big json.Number
			Name      string
		}
		if err := json.Unmarshal(text, &got); err != nil || got.Mean != "3" || got.Big != "1180591620717411303424" || got.Name != "é" {
			t.Errorf("got %s (%v)", text, err)
		}
	}
}

// behindPrefix returns the URL of a proxy that decodes the path which it passes on,
// as nginx does under "location /sandq/ { proxy_pass http://dispatcher/; }".
func behindPrefix(t *testing.T, c caller) string {
	target, err := url.Parse(c.url)
	testenv.Must(t, err)
	server := httptest.NewServer(&httputil.ReverseProxy{Transport: c.http.Transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Path, r.Out.URL.RawPath = strings.TrimPrefix(r.In.URL.Path, "/sandq"), ""
		r.SetURL(target)
	}})
	t.Cleanup(server.Close)
	return server.URL + "/sandq"
}

func TestAnImageWithASlashIsImportedBehindAProxyThatDecodesIt(t *testing.T) {
	s := shared(t)
	far := newCaller(behindPrefix(t, s.caller), s.tenant, s.token)
	defer far.close()
	archive, err := os.ReadFile(testenv.DockerTarball(t, testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: "/note", Content: "far"})))
	testenv.Must(t, err)
	for _, name := range []string{"team/app:1", "org/team/app:1", "app:1"} {
		imported, err := far.ImportImage(t.Context(), name, bytes.NewReader(archive), int64(len(archive)))
		testenv.Must(t, err)
		removed, err := far.RemoveImage(t.Context(), name)
		testenv.Must(t, err)
		if imported.Name != "sandq.local/"+name || removed.Name != imported.Name {
			t.Errorf("%s was imported as %s, and removed as %s", name, imported.Name, removed.Name)
		}
	}
}

func TestRunCodeTakesATokenWithASlashBehindAProxyThatDecodesIt(t *testing.T) {
	s := shared(t)
	far := newCaller(behindPrefix(t, s.caller), s.other.tenant, s.other.token)
	defer far.close()
	if !strings.Contains(s.other.token, "/") {
		t.Fatal("the token has no slash")
	}
	for rest, template := range map[string]string{"": "default", "/fusion": "fusion"} {
		reply := *decode[fusionReply](t, far.runCode(t, rest+"/run_code?start_within_s=90", `{"code": "true", "language": "bash"}`))
		if job := s.other.wait(t, reply["job_id"].(string)); job.Template != template {
			t.Errorf("%q ran in %s", rest, job.Template)
		}
		if r := far.call(t, "GET /sandboxfusion/"+url.PathEscape(far.token)+rest+"/v1/ping", ""); r.status != http.StatusOK {
			t.Errorf("%q: ping gave %s", rest, r.body)
		}
	}
	_ = far.runCode(t, "/nowhere/run_code", `{"code": ""}`).refusal(t, api.CodeUnknownTemplate)
	_ = far.runCode(t, "x/run_code", `{"code": ""}`).refusal(t, api.CodeUnauthenticated)
}
