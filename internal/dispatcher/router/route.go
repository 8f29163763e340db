package router

import (
	"context"
	"net/http"
	"strings"

	"github.com/sandq/sandq/internal/dispatcher/control"
)

// Protocol is what one package adds to the dispatcher's port.
type Protocol struct {
	Routes []Route
	// Mount, unless nil, adds handlers that need no token and are not in OpenAPI.
	Mount func(*http.ServeMux)
	// RepairPath, unless nil, escapes the slashes within a path's parameters again. A proxy may
	// have decoded them, as nginx does when it serves the API under a prefix. It takes and
	// returns an escaped path, and returns "" for one that has no such parameter.
	RepairPath func(ctx context.Context, path string) string
}

// EscapeSlashes makes one segment of a part of an escaped path.
func EscapeSlashes(part string) string { return strings.ReplaceAll(part, "/", "%2F") }

// Handler answers a request, or returns an error before it has written anything.
type Handler func(context.Context, *Request) error

// Route describes one operation, for both the router and OpenAPI.
type Route struct {
	// Method is empty for a route that takes any method, query and body, as it only passes them on.
	Method, Path string
	// Op has the scope that the route needs. A route that has none and is not Public refuses everybody.
	Op      control.Operation
	Public  bool
	Summary string
	Params  []Param
	// Body and Reply are values of their JSON types, or a MediaType. A nil Body refuses any.
	Body, Reply any
	// TokenInPath takes the token from the path's {token}, and not from a header.
	TokenInPath bool
	// EndsWork lets in a tenant that is at its limit of open requests, so that it can end
	// what it waits for. A request that itself waits is counted all the same.
	EndsWork bool
	Handle   Handler
}

// MediaType stands for a body that is not JSON.
type MediaType string

// Param is a parameter of a route. A query may have no other.
type Param struct {
	// In is "path", "query" or "header", and Type a type of JSON Schema.
	In, Name, Type, Doc string
}

// InPath describes a parameter of the path.
func InPath(name, typ, doc string) Param { return Param{"path", name, typ, doc} }

// InQuery describes a parameter of the query.
func InQuery(name, typ, doc string) Param { return Param{"query", name, typ, doc} }

// InHeader describes a header.
func InHeader(name, typ, doc string) Param { return Param{"header", name, typ, doc} }
