package router

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
)

// Request is one HTTP request that its route allows.
type Request struct {
	HTTP   *http.Request
	Writer http.ResponseWriter
	// Caller is nil on a public route.
	Caller *control.Caller
	// Query has only parameters of the route, each at most once.
	Query url.Values

	bodies *bodyMemory
	// releaseBody, unless nil, gives back the memory of the decoded body.
	releaseBody func()
	protocols   []Protocol
}

// PathValue returns a parameter of the path.
func (r *Request) PathValue(name string) string { return r.HTTP.PathValue(name) }

// AllRoutes returns the routes of every protocol on this server.
func (r *Request) AllRoutes() (routes []Route) {
	for _, protocol := range r.protocols {
		routes = append(routes, protocol.Routes...)
	}
	return routes
}

// parseQuery refuses a query that the route does not take.
func (r *Request) parseQuery(route *Route) (err error) {
	if route.Method == "" {
		return nil
	}
	r.Query, err = url.ParseQuery(r.HTTP.URL.RawQuery)
	if err != nil {
		return api.NewError(api.CodeInvalidRequest, "the query is malformed: %.200s", err.Error()).Suggest("Write it as ?name=value&name=value.")
	}
	for _, name := range slices.Sorted(maps.Keys(r.Query)) {
		if !slices.ContainsFunc(route.Params, func(p Param) bool { return p.Name == name && p.In == "query" }) {
			return api.NewError(api.CodeUnknownField, "the route has no query parameter %s", api.Quote(name)).At(strings.ToValidUTF8(name, ""))
		}
		if len(r.Query[name]) > 1 {
			return api.Invalid(name, "is given twice").Suggest("Keep one of the two.")
		}
	}
	return nil
}

// Number reads a query parameter from 1 to most, or returns absent.
func (r *Request) Number(name string, absent, most int64) (int64, error) {
	text := r.Query.Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 {
		return 0, api.Invalid(name, "is %s", api.Quote(text)).Suggest("Give a whole number above 0, or leave it out.")
	}
	if n > most {
		return 0, api.Exceeded(name, float64(most), "is %d, above the limit of %d", n, most)
	}
	return n, nil
}

// Reply sends v as the JSON of a success, unless there is an error, which it returns.
func (r *Request) Reply(v any, err error) error {
	if err == nil {
		r.ReplyWithStatus(http.StatusOK, v)
	}
	return err
}

// ReplyWithStatus sends JSON with a status that the protocol prescribes.
func (r *Request) ReplyWithStatus(status int, v any) {
	r.ReleaseBody()
	writeJSON(r.Writer, status, v)
}

// Stream returns the writer for a long reply. It cuts off a caller that does not read.
func (r *Request) Stream() StreamWriter { return StreamWriter{r.Writer} }

func (r *Request) releaseMemory() {
	r.ReleaseBody()
	if r.Caller != nil {
		r.Caller.Reply().Release()
	}
}
