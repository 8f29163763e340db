package httpapi

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

// openAPI describes the routes, with schemas taken from the types of package api.
func openAPI(routes []router.Route) *huma.OpenAPI {
	schemas := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	content := func(of any) map[string]*huma.MediaType {
		if media, raw := of.(router.MediaType); raw {
			return map[string]*huma.MediaType{string(media): {Schema: &huma.Schema{Type: huma.TypeString}}}
		}
		return map[string]*huma.MediaType{"application/json": {Schema: schemas.Schema(reflect.TypeOf(of), true, "")}}
	}
	document := &huma.OpenAPI{
		OpenAPI: "3.1.0",
		Info:    &huma.Info{Title: "sandq", Version: "1", Description: "Runs untrusted commands in sandboxes."},
		Components: &huma.Components{
			Schemas:         schemas,
			SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
		},
	}
	for _, r := range describable(routes) {
		operation := &huma.Operation{
			Method: r.Method, Path: r.Path, OperationID: r.Op.Name, Summary: r.Summary,
			Responses: map[string]*huma.Response{
				"200":     {Description: "Success", Content: content(r.Reply)},
				"default": {Description: "A refusal", Content: content(api.ErrorBody{})},
			},
		}
		if r.Reply == upgraded {
			delete(operation.Responses, "200")
			operation.Responses["101"] = &huma.Response{Description: "A WebSocket"}
		}
		if !r.Public {
			operation.Description = "Needs the scope " + r.Op.Scope + "."
		}
		if !r.Public && !r.TokenInPath {
			operation.Security = []map[string][]string{{"token": {}}}
		}
		if r.Body != nil {
			operation.RequestBody = &huma.RequestBody{Required: true, Content: content(r.Body)}
		}
		for _, p := range r.Params {
			operation.Parameters = append(operation.Parameters,
				&huma.Param{In: p.In, Name: p.Name, Description: p.Doc, Required: p.In == "path", Schema: &huma.Schema{Type: p.Type}})
		}
		document.AddOperation(operation)
	}
	event := &huma.Schema{Description: "The data of one event."}
	for _, data := range []any{api.OutputEvent{}, api.JobInfo{}, api.ErrorBody{}} {
		event.AnyOf = append(event.AnyOf, schemas.Schema(reflect.TypeOf(data), true, ""))
	}
	document.Paths["/v1/jobs/{id}/events"].Get.Responses["200"].Content[string(eventStream)].Schema = event
	signal := schemas.Map()["SignalRequest"].Properties["signal"]
	signal.Type, signal.OneOf = "", []*huma.Schema{{Type: huma.TypeString}, {Type: huma.TypeInteger}}
	loosenReplies(schemas.Map())
	return document
}

// loosenReplies lets replies gain fields in later releases, and marks the
// objects in them that may be null.
func loosenReplies(schemas map[string]*huma.Schema) {
	requests := map[string]bool{
		"JobRequest": true, "File": true, "Limits": true, "Case": true,
		"BatchRequest": true, "BatchDefaults": true, "BatchRows": true, "BatchRow": true, "BatchCheck": true, "BatchRetry": true,
		"SessionRequest": true, "Lifetime": true, "ForkRequest": true, "SignalRequest": true, "Terminal": true, "TokenRequest": true,
	}
	for name, schema := range schemas {
		if requests[name] {
			continue
		}
		schema.AdditionalProperties = nil
		if failure := schema.Properties["error"]; failure != nil && name != "ErrorBody" && name != "BatchProblem" {
			schema.Properties["error"] = &huma.Schema{Description: failure.Description, OneOf: []*huma.Schema{{Ref: failure.Ref}, {Type: "null"}}}
		}
	}
}

// describable replaces each route that takes any method with those that OpenAPI can name.
func describable(routes []router.Route) (listed []router.Route) {
	for _, r := range routes {
		if r.Method != "" {
			listed = append(listed, r)
			continue
		}
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions} {
			one := r
			one.Method, one.Op.Name, one.Path = method, strings.ToLower(method)+r.Op.Name, strings.Replace(r.Path, "...}", "}", 1)
			listed = append(listed, one)
		}
	}
	return listed
}
