//go:build linux

package liveapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandq/sandq/api"
)

func TestARedirectNeverLeadsOutOfItsPort(t *testing.T) {
	const prefix = "/v1/sessions/s/ports/80"
	target, _ := url.Parse("http://localhost:80/app/page?q=1")
	for location, want := range map[string]string{
		"/login?next=%2F#top": "/login?next=%2F#top", "other": "/app/other", "../../../../../v1/jobs": "/v1/jobs",
		"http://127.0.0.1:80": "/", "http://user@localhost:80/x": "/x", `/\..\..\x`: "/%5C..%5C..%5Cx",
		"/%2e%2e/%2E%2e/pause": "", "http://localhost:81/": "", "//example.com/": "", "https://localhost:80/": "", "javascript:x": "", "%": "",
	} {
		header := http.Header{"Location": {location, "/second"}}
		confine(header, target, prefix)
		got, aside := strings.Join(header.Values("Location"), " "), header.Get(api.LocationHeader)
		if want == "" && (got != "" || aside != location) || want != "" && (got != prefix+want || aside != "") {
			t.Errorf("%s became %v", location, header)
		}
	}
}

func TestAReplyLosesWhatWouldActOnTheOrigin(t *testing.T) {
	header := http.Header{}
	dropped := []string{"set-cookie", "Access-Control-Allow-Origin", "NEL", "WWW-Authenticate", "Clear-Site-Data", "X-Accel-Redirect", api.LocationHeader}
	for _, name := range append(dropped, "Content-Type", "Content-Security-Policy") {
		header.Set(name, "theirs")
	}
	confine(header, &url.URL{Host: "localhost:80"}, "/p")
	for _, name := range dropped {
		if header.Get(name) != "" {
			t.Errorf("%s is kept", name)
		}
	}
	if policies := header.Values("Content-Security-Policy"); header.Get("Content-Type") != "theirs" || len(policies) != 2 || strings.Contains(policies[1], "same-origin") {
		t.Errorf("got %v", header)
	}
}

// watch reads a viewer's output to its end, and returns where it started and its size.
func watch(t *testing.T, s *screen, v *viewer, pause time.Duration) (first, size int64) {
	for first = -1; ; time.Sleep(pause) {
		data, offset, err := s.next(t.Context(), v)
		if err != nil {
			return first, size
		}
		if first < 0 {
			first = offset
		}
		size += int64(len(data))
	}
}

func TestOutputWaitsForASlowViewerButOnlyOnceForAStuckOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const total = 4 * backlogBytes
		s := newScreen()
		slow, _ := s.attach(0)
		stuck, _ := s.attach(0)
		go func() {
			_, _ = s.Write(make([]byte, total))
			s.close()
		}()
		began := time.Now()
		if first, size := watch(t, s, slow, time.Millisecond); first != 0 || size != total || time.Since(began) > viewerTimeout+time.Second {
			t.Errorf("the slow viewer got %d bytes from %d, in %s", size, first, time.Since(began))
		}
		late, _ := s.attach(0)
		for _, v := range []*viewer{stuck, late} {
			if first, size := watch(t, s, v, 0); first != total-backlogBytes || size != backlogBytes {
				t.Errorf("got %d bytes from %d, want the backlog", size, first)
			}
		}
	})
}

func TestFeedingGoesOnlyAsFastAsTheProcessReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := NewJob(false)
		defer job.End()
		go func() { _, _ = io.CopyN(io.Discard, job.Stdin(), 64<<10) }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if fed, err := job.stdin.feed(ctx, strings.NewReader(strings.Repeat("x", 1<<20))); fed != 64<<10 || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("fed %d bytes, %v", fed, err)
		}
	})
}
