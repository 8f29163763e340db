//go:build linux

package dashboard_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func TestTokenDecidesWhatThePageShows(t *testing.T) {
	private := submit(t, "true", api.JobRequest{Name: "of the default tenant"})
	p := open(t, "")
	p.enter("#token", "not-the-right-one")
	p.sees(".sign-in", "Refused")
	p.look("sign-in")
	p.enter("#token", otherToken)
	p.sees("main", "No jobs yet", "sandq run")
	if got := p.text("nav a"); got != "Jobs\nBatches\nSessions" {
		t.Errorf("a tenant has the pages %q", got)
	}
	p.look("empty")
	for page, says := range map[string]string{
		"batches": "No batches yet", "sessions": "No sessions yet", "jobs/" + private: "There is no job",
		"workers": `lacks the scope "admin"`, "jobs/../workers": "There is no such page",
	} {
		p.visit(page)
		p.sees("main", says)
	}
	p.do(chromedp.Reload())
	p.click("#account button", "Sign out")
	p.sees("main", "Sign in")
	if kept := p.eval("sessionStorage.length + localStorage.length + document.cookie"); kept != "0" {
		t.Errorf("the browser keeps %s", kept)
	}
}

func TestJobPageSaysWhyItWaitsFollowsOutputThroughAnOutageAndCancels(t *testing.T) {
	p := signedIn(t, stack.Token, "jobs/"+submit(t, "true", api.JobRequest{Name: "train on a GPU", Template: "large"}))
	p.sees(".notice", "Why it waits", `No worker serves the group "gpu"`)
	p.look("job-queued")
	if address := p.eval("location.href"); strings.Contains(address, stack.Token) {
		t.Errorf("the address is %s", address)
	}

	session, err := admin.AcquireSession(t.Context(), api.SessionRequest{Key: "agent-7"})
	testenv.Must(t, err)
	// The two pieces split a character.
	id := submit(t, `printf 'collected 2 items: \342\234'; until [ -e go ]; do sleep 0.05; done; printf '\223\n'; echo a warning >&2; sleep 300`,
		api.JobRequest{Name: "pytest -q", Session: session.ID, Background: true, Labels: map[string]string{"run": "7"}})
	p.visit("jobs/" + id)
	p.sees(".output", "collected 2 items")
	p.down.Store(true)
	p.proxy.CloseClientConnections()
	p.sees("#trouble", "Not up to date")
	p.sees("main", "reconnecting", "pytest -q")
	p.look("outage")
	_, err = admin.Wait(t.Context(), submit(t, "touch go", api.JobRequest{Session: session.ID}))
	testenv.Must(t, err)
	p.down.Store(false)
	p.sees(".output .stderr", "a warning")
	p.sees(".output .stdout", "✓")
	if got := strings.Replace(p.text(".output"), "a warning\n", "", 1); got != "collected 2 items: ✓\n" {
		t.Errorf("the output is %q", got)
	}
	p.await("the warning is gone", func() bool { return p.text("#trouble") == "" })

	p.click("main button", "Cancel job")
	p.click("dialog button", "Cancel job")
	p.sees("main", "canceled", "Peak memory", "complete")
	p.look("job")
	if job, err := admin.Info(t.Context(), id); err != nil || job.Status != api.StatusCanceled {
		t.Errorf("the job is %+v (%v)", job, err)
	}
	p.click("nav a", "Sessions")
	p.sees("tbody", "agent-7", "active")
	p.look("sessions")
	p.click("tbody a", "agent-7")
	p.sees("tbody", "pytest -q")
	p.sees("dl", "Hibernates")

	p.click("main button", "Hibernate")
	p.click("dialog button", "Hibernate")
	p.sees(".notice", "Its files are kept")
	p.look("session")
	p.visit("sessions?state=active&key=agent-7")
	p.sees("main", "No session matches")
	p.visit("sessions?state=hibernated")
	p.sees("tbody", "agent-7", "hibernated")
	p.enter("[name=key]", "agent-7")
	p.await("the address has both filters", func() bool { return p.eval("location.hash") == "#/sessions?key=agent-7&state=hibernated" })
	p.click("tbody button", "Wake")
	p.sees("main", "No session matches")
	p.visit("jobs/" + submit(t, "test -e go", api.JobRequest{Session: session.ID}))
	p.sees("main", "succeeded", "State reset")
}

func TestUsersTextStaysTextAndCanBeSearchedFor(t *testing.T) {
	const markup = `<img src=x onerror="window.ran=1"> & <b>#?%`
	id := submit(t, `echo "$TEXT"; exit 3`, api.JobRequest{Name: markup, Env: map[string]string{"TEXT": markup}, Labels: map[string]string{"note": markup}})
	long := submit(t, "yes $(printf %0999d 0) | head -n 300; echo the end", api.JobRequest{Name: strings.Repeat("long", 60), Labels: map[string]string{"note": "plain"}})
	batch(t, markup, "true")
	_, err := admin.AcquireSession(t.Context(), api.SessionRequest{Key: markup})
	testenv.Must(t, err)

	p := signedIn(t, stack.Token, "jobs/"+long)
	p.sees("main", "only the end is shown", "0\nthe end\n")
	p.look("job-long")
	for _, place := range [][2]string{{"jobs/" + id, ".output"}, {"jobs/" + id, "h1"}, {"batches", "tbody"}, {"sessions", "tbody"}, {"jobs", ".label"}} {
		p.visit(place[0])
		p.sees(place[1], markup)
		if got := p.eval("[document.querySelectorAll('main img').length, window.ran]"); got != "0," {
			t.Errorf("%s has images, or ran a script: %s", place[0], got)
		}
	}
	p.look("jobs")
	page, err := chromedp.Run(p.ctx, chromedp.NavigateResponse(p.proxy.URL+"/prefix/dashboard"))
	testenv.Must(t, err)
	for _, rule := range []string{"default-src 'none'", "script-src 'self';", "require-trusted-types-for 'script'", "frame-ancestors 'none'"} {
		if !strings.Contains(fmt.Sprint(page.Headers["Content-Security-Policy"]), rule) {
			t.Errorf("the policy lacks %s: %v", rule, page.Headers)
		}
	}
}

func TestSearchFindsJobsByIDNameLabelStatusAndBatch(t *testing.T) {
	good := submit(t, "true", api.JobRequest{Name: "needle & #1?", Labels: map[string]string{"suite": "a&b"}})
	bad := submit(t, "false", api.JobRequest{Name: "needle 2", Labels: map[string]string{"suite": "c"}})
	rows := batch(t, "haystack", "true")
	p := signedIn(t, stack.Token, "jobs")
	finds := func(ids ...string) {
		t.Helper()
		p.await("the list is "+strings.Join(ids, ", "), func() bool { return p.text("tbody code") == strings.Join(ids, "\n") })
	}
	p.enter("[name=search]", "NEEDLE")
	finds(bad, good)
	p.enter("[name=label]", "suite=c")
	finds(bad)
	p.enter("[name=search]", "nothing like it")
	p.sees("main", "No job matches")
	p.visit("jobs?search=needle")
	p.click(".label", "suite=a&b")
	finds(good)
	p.visit("jobs?search=needle&status=failed")
	finds(bad)
	p.visit("jobs?search=" + good)
	finds(good)
	p.visit("batches")
	p.click("tbody a", "haystack")
	p.sees("main", "of batch "+rows, "row 1")
	if got := p.text("tbody .named span"); got != "row 1" {
		t.Errorf("the batch has the jobs %q", got)
	}
}

func TestOverviewChartsALoadAndAWorkerCanBeDrained(t *testing.T) {
	batch(t, "nightly grading", slices.Concat(slices.Repeat([]string{"true"}, 15), []string{"false", "sleep 300", "sleep 300"})...)
	submit(t, "true", api.JobRequest{Template: "large"})
	p := signedIn(t, stack.Token, "batches")
	p.sees("tbody tr:first-child", "16 / 18", "15 succeeded", "1 failed")
	p.look("batches")

	p.click("nav a", "Overview")
	p.sees(".stat", "Queued1oldest", "Running22 of 4 slots busy")
	p.sees(".notice", "1 job cannot start", "--group gpu")
	p.sees(".legend", "running 2", "queued 1")
	p.await("each series is drawn", func() bool {
		return p.eval("['succeeded', 'failed', 'running', 'queued'].every(name => document.querySelector(`[data-series=${name}] polyline`)?.getBBox().height > 0)") == "true"
	})
	background := func(theme string) string {
		p.theme(theme)
		return p.eval("getComputedStyle(document.body).backgroundColor")
	}
	if light := background("light"); light == background("dark") {
		t.Errorf("both themes have the background %s", light)
	}
	p.look("overview-stalled")

	p.click("nav a", "Workers")
	p.sees("tbody", "active", "2 / 4", "2 in use")
	p.click("main button", "Drain")
	p.click("dialog button", "Drain")
	p.sees("tbody", "draining")
	p.look("workers")
	p.click("main button", "Resume")
	p.sees("tbody", "active")

	p.click("nav a", "Batches")
	p.click("main button", "Cancel batch")
	p.click("dialog button", "Cancel batch")
	p.sees("tbody tr:first-child", "18 / 18", "2 canceled")
}
