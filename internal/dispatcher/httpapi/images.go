package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type imageHandlers struct{ images *control.Images }

func (h imageHandlers) routes() []router.Route {
	name := []router.Param{router.InPath("name", "string", "The image's name, such as app or team%2Fapp:1.")}
	return []router.Route{
		{
			Method: http.MethodGet, Path: "/v1/images", Op: control.ListImages, Summary: "List imported images",
			Reply: api.ImageList{}, Handle: replyWith(h.images.List),
		},
		{
			Method: http.MethodPut, Path: "/v1/images/{name}", Op: control.ImportImage, Summary: `Share the output of "docker save", or an OCI archive, with the fleet`,
			Params: name, Body: rawBytes, Reply: api.Image{}, Handle: h.put,
		},
		{
			Method: http.MethodDelete, Path: "/v1/images/{name}", Op: control.RemoveImage, Summary: "Remove an imported image. Accepted jobs and live sessions keep it",
			Params: name, Reply: api.Image{}, Handle: replyByPath("name", h.images.Remove),
		},
	}
}

func (h imageHandlers) put(ctx context.Context, r *router.Request) error {
	return r.Reply(h.images.Import(ctx, r.Caller, r.PathValue("name"), uploadOf(r)))
}
