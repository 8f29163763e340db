//go:build linux

package liveapi

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// A name that ends with a dash stands for all that start with it.
var (
	// privateHeaders are meant for the dispatcher, or for a proxy in front of it.
	privateHeaders = []string{"Authorization", "Cookie", "Sandq-", "X-Forwarded-"}
	// originHeaders of a reply would act on the dispatcher's origin, or on a proxy in front of it.
	originHeaders = []string{
		"Access-Control-", "Alt-Svc", "Clear-Site-Data", "Nel", "Refresh", "Report-To", "Reporting-Endpoints", "Sandq-",
		"Service-Worker-Allowed", "Set-Cookie", "Set-Login", "Strict-Transport-Security", "Www-Authenticate", "X-Accel-", "X-Sendfile",
	}
)

func dropHeaders(header http.Header, names []string) {
	for name := range header {
		if slices.ContainsFunc(names, func(n string) bool { return name == n || strings.HasSuffix(n, "-") && strings.HasPrefix(name, n) }) {
			delete(header, name)
		}
	}
}

// confine makes the reply to a request for target harmless, though it comes from
// the dispatcher's origin. prefix is the path of the port there.
func confine(header http.Header, target *url.URL, prefix string) {
	dropHeaders(header, originHeaders)
	header.Add("Content-Security-Policy", "sandbox allow-scripts allow-forms")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set(api.PortHeader, target.Port())

	// A client follows a redirect with its token, so none may lead out of the port.
	location := header.Get("Location")
	header.Del("Location")
	if location == "" {
		return
	}
	next, err := target.Parse(location)
	if err != nil || !samePort(next, target) || slices.Contains(strings.Split(next.Path, "/"), "..") {
		header.Set(api.LocationHeader, location)
		return
	}
	if next.Path == "" {
		next.Path = "/"
	}
	next.Scheme, next.User, next.Host = "", nil, ""
	header.Set("Location", prefix+next.String())
}

func samePort(next, target *url.URL) bool {
	return next.Scheme == "http" && next.Port() == target.Port() && slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, next.Hostname())
}
