//go:build linux

package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/sandq/sandq/internal/testenv"
)

var browser context.Context

func startBrowser() (stop func(), err error) {
	names := []string{"chromium", "chromium-browser", "google-chrome"}
	found := slices.IndexFunc(names, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if found < 0 {
		return nil, errors.New("chromium is not in PATH: run \"make setup\"")
	}
	allocator, free := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(names[found]), chromedp.DisableGPU, chromedp.StartTimeout(3*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	browser, _ = chromedp.NewContext(allocator) // free ends it too
	if err := chromedp.Do(browser); err != nil {
		free()
		return nil, err
	}
	return func() {
		_ = chromedp.Cancel(browser) // free kills what that leaves
		free()
	}, nil
}

// tab is a page of the browser. It reaches the dispatcher through a proxy that adds a prefix.
type tab struct {
	t     *testing.T
	ctx   context.Context
	proxy *httptest.Server
	// down has the proxy fail, as if the dispatcher had.
	down atomic.Bool
}

// open fails the test if a token is ever in an address, a script throws, or the page breaks its own policy.
func open(t *testing.T, fragment string) *tab {
	p := &tab{t: t}
	target, err := url.Parse(stack.URL)
	testenv.Must(t, err)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.ErrorLog = log.New(io.Discard, "", 0)
	p.proxy = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen := r.RequestURI + r.Referer() + r.Header.Get("Cookie"); strings.Contains(seen, stack.Token) || strings.Contains(seen, otherToken) {
			t.Errorf("the token is in %s", seen)
		}
		if p.down.Load() {
			http.Error(w, "no dispatcher", http.StatusBadGateway)
			return
		}
		http.StripPrefix("/prefix", relay).ServeHTTP(w, r)
	}))
	t.Cleanup(p.proxy.Close)

	var closeTab func()
	p.ctx, closeTab = chromedp.NewContext(browser)
	watched := make(chan struct{})
	t.Cleanup(func() {
		closeTab()
		<-watched
	})
	messages := chromedp.Console(p.ctx)
	go func() {
		defer close(watched)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("the console has: %s (%s:%d)", m.Text, m.URL, m.Line)
			}
		}
	}()
	p.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(p.proxy.URL+"/prefix/"+fragment))
	return p
}

// signedIn opens a page, such as "jobs", with a token.
func signedIn(t *testing.T, token, page string) *tab {
	p := open(t, "#token="+token)
	p.sees("#account", "Sign out")
	p.visit(page)
	return p
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	testenv.Must(p.t, chromedp.Do(p.ctx, steps...))
}

func (p *tab) eval(format string, args ...any) string {
	p.t.Helper()
	text, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
	testenv.Must(p.t, err)
	return text
}

func (p *tab) visit(page string) { p.eval("location.hash = %q", "#/"+page) }

// text returns that of all visible elements that match.
func (p *tab) text(selector string) string {
	return p.eval("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent).join('\\n')", selector)
}

func (p *tab) await(what string, condition func() bool) {
	p.t.Helper()
	met := false
	defer func() {
		if !met {
			p.t.Log("the page says:", p.eval("document.body.innerText"))
		}
	}()
	testenv.Eventually(p.t, what, func() bool {
		met = condition()
		if !met {
			time.Sleep(50 * time.Millisecond)
		}
		return met
	})
}

func (p *tab) sees(selector string, texts ...string) {
	p.t.Helper()
	p.await(fmt.Sprintf("%s has %q", selector, texts), func() bool {
		got := p.text(selector)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) })
	})
}

// click presses the first element that matches and has this text.
func (p *tab) click(selector, text string) {
	p.t.Helper()
	p.sees(selector, text)
	p.eval("[...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q)).click()", selector, text)
}

func (p *tab) enter(selector, text string) {
	p.t.Helper()
	p.await(selector+" is there", func() bool { return p.eval("document.querySelector(%q) !== null", selector) == "true" })
	p.eval("document.querySelector(%q).select()", selector)
	p.do(chromedp.SendKeys(chromedp.CSS(selector), text+"\r"))
}

func (p *tab) theme(name string) {
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}})
	testenv.Must(p.t, err)
}

// look checks that the page fits a desktop and a phone, and takes its pictures.
func (p *tab) look(name string) {
	p.t.Helper()
	for _, view := range []struct {
		name, theme string
		width       int64
	}{{"phone", "light", 390}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		p.theme(view.theme)
		p.do(chromedp.EmulateViewport(view.width, 800))
		if p.eval("document.documentElement.scrollWidth > innerWidth") == "true" {
			p.t.Errorf("the page %s is wider than %d pixels", name, view.width)
		}
		if p.eval("[...document.querySelectorAll('.named > *')].some(e => e.textContent.length < 30 && e.scrollWidth > e.clientWidth)") == "true" {
			p.t.Errorf("the page %s cuts off a short name at %d pixels", name, view.width)
		}
		if *screenshots != "" {
			picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
			testenv.Must(p.t, err)
			testenv.Must(p.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+view.name+".png"), picture, 0o644))
		}
	}
}
