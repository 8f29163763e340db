//go:build linux

package tenants_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// operation is a route as OpenAPI has it, which is made from the router's own list.
type operation struct {
	Description string
	Responses   map[string]any
}

func (o operation) scope() string {
	return strings.TrimSuffix(strings.TrimPrefix(o.Description, "Needs the scope "), ".")
}

// operations returns every route, by lines such as "GET /v1/jobs/{id}".
func operations(t *testing.T) map[string]operation {
	var document struct {
		Paths map[string]map[string]operation
	}
	testenv.Must(t, json.Unmarshal([]byte(admin(t).call("GET /openapi.json", "").body), &document))
	all := map[string]operation{}
	for path, methods := range document.Paths {
		for method, o := range methods {
			all[strings.ToUpper(method)+" "+path] = o
		}
	}
	return all
}

var placeholder = regexp.MustCompile(`\{.*?}`)

func (c caller) fill(line, name string) string {
	line = strings.NewReplacer("{token}", c.token, "{id}", name, "{digest}", name, "{port}", "8000", "{template}", "default").Replace(line)
	return placeholder.ReplaceAllString(line, "default")
}

func TestEachRouteNeedsItsScope(t *testing.T) {
	callers, scopes := map[string]caller{}, api.Scopes()
	for _, scope := range scopes {
		callers[scope] = member(t, "scoped", scope)
	}
	var public []string
	for line, o := range operations(t) {
		rank := slices.Index(scopes, o.scope())
		if rank < 0 {
			public = append(public, line)
			continue
		}
		if rank == 0 && !strings.HasPrefix(line, "GET ") {
			t.Errorf("%s needs only the scope read", line)
		}
		for _, scope := range scopes[:rank] {
			c := callers[scope]
			if r := c.call(c.fill(line, "x"), ""); r.status != http.StatusForbidden || line[:4] != "HEAD" && !strings.Contains(r.body, `"scope":"`+o.scope()+`"`) {
				t.Errorf("%s with the scope %s: HTTP %d, %.200s", line, scope, r.status, r.body)
			}
		}
	}
	slices.Sort(public)
	if strings.Join(public, ", ") != "GET /healthz, GET /metrics, GET /openapi.json, GET /readyz, GET /v1/ping" {
		t.Errorf("the public routes are %v", public)
	}
	callers[api.ScopeJobs].refused(api.CodeScopeMissing, "POST /v1/jobs", `{"session": "x", "shell": "true"}`)

	owner, inSession := callers[api.ScopeSessions], shell("sleep 600")
	inSession.Session = owner.session(api.SessionRequest{})
	callers[api.ScopeJobs].refused(api.CodeScopeMissing, "POST /v1/jobs/"+owner.start(inSession)+"/cancel", "")
	callers[api.ScopeJobs].accepted("POST /v1/jobs/"+owner.submit(shell("sleep 600"))+"/cancel", "")
}

// A route that fits none of the cases fails, so that a new one cannot be left out.
func TestAnotherTenantsThingsAreAsIfTheyDidNotExist(t *testing.T) {
	owner, stranger, ctx := member(t, "owner-of-things"), member(t, "stranger"), t.Context()
	session := owner.session(api.SessionRequest{Key: "shared-key"})
	owner.accepted("PUT /v1/sessions/"+session+"/files?path=kept", "content")
	background := shell("python3 -m http.server 8000")
	background.Session, background.Background = session, true
	job, snapshot := owner.start(background), must(owner.SnapshotSession(ctx, session))(t).ID
	batch := must(owner.CreateBatch(ctx, api.BatchRequest{}))(t).ID
	secret := api.NewID()
	blob := api.Digest([]byte(secret))
	owner.accepted("PUT /v1/blobs/"+blob, secret)
	owner.accepted("POST /v1/jobs?wait=5m", `{"argv": ["cat"], "stdin_blob": "`+blob+`"}`) // the worker now has a copy
	things := map[string]string{"jobs": job, "sessions": session, "snapshots": snapshot, "batches": batch, "blobs": blob}

	// probe wants the same refusal for the owner's thing as for one that nobody has.
	probe := func(line, body, thing string, header http.Header, status int) {
		t.Helper()
		absent := api.NewID()
		if thing == blob {
			absent = api.Digest([]byte(absent))
		}
		ask := func(name string) reply {
			r := stranger.callWith(stranger.fill(line, name), strings.ReplaceAll(body, "NAME", name), header)
			r.body = strings.ReplaceAll(r.body, name, "NAME")
			r.header.Del("Date")
			return r
		}
		got, want := ask(thing), ask(absent)
		if got.status != status || got.status != want.status || got.body != want.body || !maps.EqualFunc(got.header, want.header, slices.Equal) {
			t.Errorf("%s %s: got %v for the owner's, and %v for nobody's; want HTTP %d", line, body, got, want, status)
		}
	}
	// These are valid, so that only the thing itself can be at fault.
	bodies := map[string]string{
		"POST /v1/batches/{id}/rows": `{"rows": [{"line": 1, "job": {"shell": "true"}}]}`, "POST /v1/batches/{id}/retry": `{"round": 1}`,
		"PATCH /v1/sessions/{id}": `{"ttl_s": 1}`, "PATCH /v1/snapshots/{id}": `{"ttl_s": 1}`, "POST /v1/jobs/{id}/signal": `{"signal": "KILL"}`,
	}
	// These name things in their bodies.
	mentions := map[string]map[string]string{
		"POST /v1/jobs": {
			`{"shell": "true", "session": "NAME"}`: session, `{"shell": "true", "snapshot": "NAME"}`: snapshot, `{"shell": "cat", "stdin_blob": "NAME"}`: blob,
			`{"shell": "true", "files": {"f": {"blob": "NAME"}}}`: blob, `{"shell": "cat", "cases": [{"expected_blob": "NAME"}]}`: blob,
		},
		"POST /v1/sessions": {`{"snapshot": "NAME"}`: snapshot},
		"POST /v1/batches/check": {
			`{"rows": [{"line": 1, "job": {"shell": "true", "snapshot": "NAME"}}]}`: snapshot, `{"rows": [{"line": 1, "job": {"shell": "cat", "stdin_blob": "NAME"}}]}`: blob,
		},
	}
	webSocket := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="}}
	for line, o := range operations(t) {
		header := http.Header{"Sandq-Tenant": {"owner-of-things"}}
		if o.Responses["101"] != nil {
			maps.Copy(header, webSocket)
		}
		thing := things[append(strings.Split(line, "/"), "")[2]]
		switch named := strings.Contains(line, "{id}") || strings.Contains(line, "{digest}"); {
		case o.scope() == api.ScopeAdmin: // see TestEachRouteNeedsItsScope
		case line == "PUT /v1/blobs/{digest}": // to know a digest is not to have the content
			probe(line, "", blob, header, http.StatusBadRequest)
		case named && thing != "":
			probe(line, bodies[line], thing, header, http.StatusNotFound)
		case mentions[line] != nil:
			for body, thing := range mentions[line] {
				probe(line, body, thing, header, map[bool]int{true: http.StatusOK, false: http.StatusNotFound}[strings.HasSuffix(line, "/check")])
			}
		case strings.HasPrefix(line, "GET ") && !named:
			r := stranger.call(stranger.fill(line, ""), "")
			if r.status != http.StatusOK || slices.ContainsFunc(append(slices.Collect(maps.Values(things)), "owner-of-things"), func(s string) bool { return strings.Contains(r.body, s) }) {
				t.Errorf("%s: HTTP %d, %.500s", line, r.status, r.body)
			}
		case line == "POST /v1/purge":
			stranger.refused(api.CodeScopeMissing, line, `{"older_than_s": 0, "tenant": "owner-of-things"}`)
			stranger.accepted(line, `{"older_than_s": 0}`)
			owner.accepted("GET /v1/blobs/"+blob, "")
		case line == "POST /v1/batches", strings.HasSuffix(line, "/run_code"): // they can name nothing that exists
		default:
			t.Errorf("%s has no case here", line)
		}
	}
	for _, line := range []string{"GET /v1/jobs/owner-of-things:" + job, "GET /v1/sessions/owner-of-things:" + session, "GET /v1/batches/..%2Fowner-of-things:" + batch} {
		if r := stranger.call(line, ""); r.status != http.StatusNotFound {
			t.Errorf("%s: HTTP %d", line, r.status)
		}
	}

	// The same ids and key are free for the stranger's own things.
	stranger.accepted("POST /v1/batches", `{"id": "`+batch+`", "name": "other"}`)
	if id := stranger.session(api.SessionRequest{ID: session, Key: "shared-key"}); id != session {
		t.Errorf("the stranger's session has the id %s", id)
	}
	own := shell("ls; python3 -c 'import socket; print(socket.socket().connect_ex((\"127.0.0.1\", 8000)) != 0)'")
	own.ID, own.Session = job, session
	if got := must(stranger.Run(ctx, own))(t); got.Stdout != "True\n" {
		t.Errorf("the stranger's session shows %q, %q", got.Stdout, got.Stderr)
	}
	stranger.accepted("DELETE /v1/sessions/"+session, "")

	if got := owner.call("GET /v1/sessions/"+session+"/files?path=kept", ""); got.body != "content" || owner.status(job) != api.StatusRunning ||
		must(owner.GetBatch(ctx, batch))(t).State != api.BatchOpen || must(owner.GetSnapshot(ctx, snapshot))(t).Session != session {
		t.Errorf("the owner's things have changed: its file is %q", got.body)
	}
}
