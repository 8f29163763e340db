//go:build linux

package policy

import (
	"archive/tar"
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/pathrule"
	"github.com/sandq/sandq/internal/testenv"
)

const layout = `mkdir -p src secret tests/unit box /tmp/share
echo TOP >.env; echo TOP >secret/key; echo TOP >box/.env; echo TOP >/tmp/outside; echo TOP ok >src/a.py; echo test >tests/unit/t.py
ln -s secret/key key; ln -s secret hidden; ln -s /tmp out; ln -s tests checks; ln -s src code; ln -s /tmp/new dangling`

// unpack uploads files, folders ("a/"), programs ("a*") and links ("a -> b", "a => b"). It returns how many were saved, and the rest.
func unpack(t *testing.T, files client.Files, entries ...string) string {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Mode: 0o644}
		if parts := strings.Fields(entry); len(parts) == 3 {
			header.Name, header.Linkname, header.Typeflag = parts[0], parts[2], map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink}[parts[1]]
		} else if name, program := strings.CutSuffix(entry, "*"); program {
			header.Name, header.Mode = name, 0o755
		}
		testenv.Must(t, w.WriteHeader(header))
	}
	testenv.Must(t, w.Close())
	report, err := files.UploadTree(t.Context(), ".", &archive)
	testenv.Must(t, err)
	var failed []string
	for _, f := range report.Failed {
		failed = append(failed, f.Path+" "+f.Error.Details.Rule)
	}
	return fmt.Sprint(report.Saved, ": ", strings.Join(failed, ", "))
}

// expectCalls sends lines such as "GET /stat?path=a", each of which must succeed or name its rule.
func expectCalls(t *testing.T, id string, linesByRule [][]string) {
	t.Helper()
	for _, lines := range linesByRule {
		for _, line := range lines[1:] {
			method, route, _ := strings.Cut(line, " ")
			status, body := call(t, method, "/v1/sessions/"+id+"/files"+route, "")
			if rule := lines[0]; rule == "" && status != http.StatusOK || rule != "" && (status != http.StatusForbidden || !strings.Contains(body, `"rule":"`+rule+`"`)) {
				t.Errorf("%s gave %d %s, want the rule %q", line, status, body, rule)
			}
		}
	}
}

func TestEveryFileCallIsJudgedAfterLinksAreResolved(t *testing.T) {
	id := session(t, api.SessionRequest{Template: "ruled"})
	sh(t, id, layout, "")
	expectCalls(t, id, [][]string{
		{
			"paths.deny", "GET ?path=.env", "GET ?path=key", "GET ?path=hidden/key", "GET ?path=secret/absent", "GET /stat?path=hidden/key", "GET /stat?path=key&follow=true",
			"GET /list?path=hidden", "GET /grep?pattern=T&path=key", "GET /glob?pattern=*&path=hidden", "GET /tar?path=hidden", "PUT ?path=key", "PUT ?path=src/.env",
			"POST /append?path=key", "POST /mkdir?path=hidden/a", "POST /move?path=.env&to=env", "POST /move?path=box&to=box2", "POST /move?path=src/a.py&to=hidden/a",
			"DELETE ?path=hidden/key", "DELETE ?path=box&recursive=true",
		},
		{
			"paths.allow", "GET ?path=/etc/passwd", "GET ?path=/etc/absent", "GET ?path=/etc/passwd/a", "GET ?path=out/outside", "PUT ?path=dangling", "GET /list?path=/etc",
			"POST /move?path=src&to=out/src", "DELETE ?path=/tmp&recursive=true",
		},
		{
			"paths.read_only", "PUT ?path=tests/new.py", "PUT ?path=checks/unit/t.py", "POST /append?path=checks/unit/t.py", "POST /mkdir?path=checks/a", "DELETE ?path=checks/unit/t.py",
			"POST /move?path=tests&to=old", "POST /move?path=src/a.py&to=checks/unit/t.py&overwrite=true", "POST /move?path=code&to=conf",
		},
		{"", "PUT ?path=mine/app.ini"},
		{"paths.read_only", "POST /move?path=mine&to=conf"},
		{"", "GET ?path=checks/unit/t.py", "GET /stat?path=key", "PUT ?path=code/b.py", "POST /append?path=code/b.py", "PUT ?path=out/share/c", "POST /move?path=mine&to=ours", "DELETE ?path=ours&recursive=true"},
	})
	is(t, unpack(t, c.Files(id), "fine", "tests/", ".env", "tests/x/a", "twin => tests/unit/t.py", "leak => secret/key", "conf -> src", "alias -> .env"),
		"3: .env paths.deny, tests/x/a paths.read_only, twin paths.read_only, leak paths.deny, conf paths.read_only")
	expectCalls(t, id, [][]string{{"paths.deny", "GET ?path=alias"}})
	sh(t, id, "cat .env box/.env secret/key tests/unit/t.py; ls tests secret", "TOP\nTOP\nTOP\ntest\nsecret:\nkey\n\ntests:\nunit\n")

	for _, route := range []string{"/list?path=/&depth=9", "/glob?pattern=/**", "/glob?pattern={src,hidden,out}/*", "/grep?pattern=TOP&path=/", "/tar?path=/"} {
		status, body := call(t, http.MethodGet, "/v1/sessions/"+id+"/files"+route, "")
		body, _, _ = strings.Cut(body, `"failed"`)
		for _, hidden := range []string{"work/.env", "box/.env", "work/secret", "hidden/key", "outside", "passwd", "TOP\n", `"TOP"`} {
			if status != http.StatusOK || !strings.Contains(body, "src/a.py") || strings.Contains(body, hidden) {
				t.Errorf("%s gave %d, and lacks src/a.py or shows %q: %.2000q", route, status, hidden, body)
			}
		}
	}
	status, _ := call(t, http.MethodGet, "/v1/sessions/"+id+"/files?path=.env", "", pathrule.Header, new(pathrule.Rules).Encode(), "Connection", pathrule.Header)
	is(t, status, http.StatusForbidden)
}

func TestRulesOnExtensionsLinksAndOverwriting(t *testing.T) {
	id := session(t, api.SessionRequest{Template: "strict"})
	sh(t, id, "mkdir d; touch d/a.py d/b.bin; ln -s d l; ln -s d/a.py l.py", "")
	expectCalls(t, id, [][]string{
		{"", "GET ?path=d/a.py", "PUT ?path=new/c.txt", "POST /append?path=log.txt", "POST /mkdir?path=e.d", "DELETE ?path=e.d"},
		{"paths.extensions", "GET ?path=d/b.bin", "PUT ?path=c.sh", "PUT ?path=c.py.sh", "GET /grep?pattern=a&path=d/b.bin", "DELETE ?path=d/b.bin"},
		{"paths.links", "GET ?path=l.py", "GET ?path=l/a.py", "PUT ?path=l/c.py", "GET /list?path=l"},
		{"paths.overwrite", "PUT ?path=d/a.py", "POST /append?path=log.txt", "DELETE ?path=d/a.py", "POST /move?path=new&to=old"},
	})
	is(t, unpack(t, c.Files(id), "n.py", "n.py", "n.sh", "s.py -> n.py", "h.py => n.py"), "1: n.py paths.overwrite, n.sh paths.extensions, s.py paths.links, h.py paths.links")
	is(t, jobVerdict(t, api.JobRequest{Session: id, Argv: []string{"true"}, Files: map[string]api.File{"n.py": text("", "")}}), "path_denied paths.overwrite")
}

func TestAJobsFilesAndOutputsFollowTheRulesAlsoFromASnapshot(t *testing.T) {
	id := session(t, api.SessionRequest{Template: "ruled"})
	sh(t, id, layout, "")
	snapshot, err := c.SnapshotSession(t.Context(), id)
	testenv.Must(t, err)
	for _, job := range []api.JobRequest{{Session: id}, {Snapshot: snapshot.ID}} {
		job.Argv = []string{"cat", "src/new/b.py"}
		for name, want := range map[string]string{"checks/unit/t.py": "paths.read_only", "key": "paths.deny", "/etc/motd": "paths.allow"} {
			job.Files = map[string]api.File{"a": text("", ""), name: text("", "")}
			is(t, jobVerdict(t, job), "path_denied "+want)
		}
		job.Files, job.Outputs = map[string]api.File{"code/new/b.py": text("b", "")}, []string{"**/*", "/tmp/outside", ".env"}
		var got []string
		outputs := prints(t, job, "b").Outputs
		for _, name := range slices.Sorted(maps.Keys(outputs)) {
			if failure := outputs[name].Error; failure != nil {
				name += " " + failure.Details.Rule
			}
			got = append(got, name)
		}
		is(t, strings.Join(got, ", "), ".env paths.deny, /tmp/outside paths.allow, dangling paths.allow, hidden paths.deny, key paths.deny, src/a.py, src/new/b.py, tests/unit/t.py")
	}
	is(t, jobVerdict(t, api.JobRequest{Snapshot: snapshot.ID, Template: "default", Argv: []string{"true"}}), "invalid_request")
	forks, err := c.ForkSession(t.Context(), id, api.ForkRequest{})
	testenv.Must(t, err)
	expectCalls(t, forks[0].ID, [][]string{{"paths.deny", "GET ?path=key"}})
	is(t, verdict(c.DeleteSession(t.Context(), forks[0].ID)), "ok")
}

func TestALinkThatIsSwappedInDuringACallLeadsNowhere(t *testing.T) {
	ctx, id := t.Context(), session(t, api.SessionRequest{Template: "ruled"})
	sh(t, id, "mkdir d secret; echo open >d/f; echo TOP >secret/f; ln -s secret l", "")
	const swap = "import ctypes\nswap = ctypes.CDLL(None).renameat2\nwhile swap(-100, b'd', -100, b'l', 2) == 0: pass"
	swapper, err := c.Submit(ctx, api.JobRequest{Session: id, Background: true, Argv: []string{"python3", "-c", swap}})
	testenv.Must(t, err)
	files, seen := c.Files(id), map[string]int{}
	for round := 0; round < 150 || seen["ok"] == 0 || seen["path_denied paths.deny"] == 0; round++ {
		content, err := files.ReadFile(ctx, "d/f", api.FileRange{})
		seen[verdict(nil, err)]++
		if strings.Contains(string(content), "TOP") || round > 20_000 {
			t.Fatalf("read %q after %v", content, seen)
		}
		_, _ = files.Append(ctx, "d/f", []byte("x"))
		if round%10 == 0 {
			jobVerdict(t, api.JobRequest{Session: id, Argv: []string{"true"}, Files: map[string]api.File{"d/g": text("", "")}})
		}
	}
	t.Log(seen)
	is(t, verdict(c.Cancel(ctx, swapper.ID)), "ok")
	sh(t, id, "ls -A secret; cat secret/f", "f\nTOP\n")
}
