// Package workerrpc owns the calls from a dispatcher to a worker: their routes, how a call's
// tenant and policy travel, and how an error comes back. They are HTTP over any connection.
//
// Dispatchers and workers of two releases run side by side during an upgrade, so what goes
// over the wire may only be added to. A call that an older worker would misread needs a new version.
package workerrpc

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/pathrule"
)

// version is that of the calls that this release makes. A call that names none has version 1.
const version = 1

const (
	versionHeader = "Sandq-Call-Version"
	tenantHeader  = "Sandq-Tenant"
	// terminalParam is no parameter of the public API, so only a dispatcher can send it.
	terminalParam = "terminal"
)

// Route is one kind of call.
type Route struct {
	// Method is empty for a route that takes any.
	Method string
	// Path is a pattern of http.ServeMux, in which {id} is the session or job.
	Path string
	// reachesProgram marks a call that a program in the session answers. Even its GET may have an effect.
	reachesProgram bool
}

const filesPath = "/v1/sessions/{id}/files"

// The routes. Client has a method for each of the first two, and forwards the others.
var (
	SyncSession     = Route{Method: http.MethodPost, Path: "/sync/{id}"}
	SnapshotSession = Route{Method: http.MethodPost, Path: "/snapshot/{id}"}

	ReadFile      = Route{Method: http.MethodGet, Path: filesPath}
	WriteFile     = Route{Method: http.MethodPut, Path: filesPath}
	RemoveFile    = Route{Method: http.MethodDelete, Path: filesPath}
	AppendToFile  = Route{Method: http.MethodPost, Path: filesPath + "/append"}
	MakeDirectory = Route{Method: http.MethodPost, Path: filesPath + "/mkdir"}
	MoveFile      = Route{Method: http.MethodPost, Path: filesPath + "/move"}
	StatFile      = Route{Method: http.MethodGet, Path: filesPath + "/stat"}
	ListFiles     = Route{Method: http.MethodGet, Path: filesPath + "/list"}
	GlobFiles     = Route{Method: http.MethodGet, Path: filesPath + "/glob"}
	GrepFiles     = Route{Method: http.MethodGet, Path: filesPath + "/grep"}
	ReadTree      = Route{Method: http.MethodGet, Path: filesPath + "/tar"}
	WriteTree     = Route{Method: http.MethodPut, Path: filesPath + "/tar"}

	FeedJob        = Route{Method: http.MethodPost, Path: "/v1/jobs/{id}/stdin"}
	SignalJob      = Route{Method: http.MethodPost, Path: "/v1/jobs/{id}/signal"}
	AttachTerminal = Route{Method: http.MethodGet, Path: "/v1/jobs/{id}/terminal"}

	ProxyPort = Route{Path: "/v1/sessions/{id}/ports/{port}/{path...}", reachesProgram: true}
	DialPort  = Route{Method: http.MethodGet, Path: "/v1/sessions/{id}/tcp/{port}", reachesProgram: true}
)

// Policy is what a template has to say about one call. The dispatcher decides it, and the worker applies it.
type Policy struct {
	// Paths, unless nil, bounds a file call.
	Paths *pathrule.Rules
	// NoTerminal refuses input to a job that has a terminal.
	NoTerminal bool
}

// Target is the session or job that a call is about, and where it is.
type Target struct {
	Worker, Tenant, ID string
	Policy             Policy
}

// Call is one call, apart from its body.
type Call struct {
	Route  Route
	Target Target
	// Query has the call's arguments, encoded.
	Query string
	// Port is for ProxyPort and DialPort. PortPath is the escaped path on that port, without its first slash.
	Port, PortPath string
}

// address makes a request carry the call, in place of whatever its sender has put there.
func (c Call) address(request *http.Request) {
	escaped := strings.NewReplacer("{id}", url.PathEscape(c.Target.ID), "{port}", url.PathEscape(c.Port), "{path...}", c.PortPath).Replace(c.Route.Path)
	path, err := url.PathUnescape(escaped)
	if err != nil {
		path = escaped // PortPath was not escaped, so the URL does that
	}
	request.URL = &url.URL{Scheme: "http", Host: c.Target.Worker, Path: path, RawPath: escaped, RawQuery: c.Query}
	request.Header.Set(versionHeader, strconv.Itoa(version))
	request.Header.Set(tenantHeader, c.Target.Tenant)
	request.Header.Del(pathrule.Header)
	if rules := c.Target.Policy.Paths; rules != nil {
		request.Header.Set(pathrule.Header, rules.Encode())
	}
	if c.Target.Policy.NoTerminal {
		request.URL.RawQuery += "&" + terminalParam + "=false"
	}
}
