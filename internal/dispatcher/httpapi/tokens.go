package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type tokenHandlers struct{ tokens *control.Tokens }

func (h tokenHandlers) routes() []router.Route {
	return []router.Route{
		{
			Method: http.MethodGet, Path: "/v1/me", Op: control.GetMe, Summary: "Describe the caller",
			Reply: api.Me{}, Handle: replyWith(h.tokens.Me),
		},
		{
			Method: http.MethodPost, Path: "/v1/tokens", Op: control.CreateToken, Summary: "Make a token for a tenant. Only this reply shows it",
			Body: api.TokenRequest{}, Reply: api.NewToken{}, Handle: h.create,
		},
		{
			Method: http.MethodGet, Path: "/v1/tokens", Op: control.ListTokens, Summary: "List tokens, oldest first",
			Params: []router.Param{router.InQuery("tenant", "string", "Only the tokens of this tenant.")},
			Reply:  api.TokenList{}, Handle: h.list,
		},
		{
			Method: http.MethodDelete, Path: "/v1/tokens/{id}", Op: control.RevokeToken, Summary: "Revoke a token, and end its requests. Its jobs and sessions go on",
			Params: []router.Param{router.InPath("id", "string", "The token's id.")}, Reply: api.Token{},
			Handle: replyByPath("id", h.tokens.Revoke),
		},
	}
}

func (h tokenHandlers) create(ctx context.Context, r *router.Request) error {
	var request api.TokenRequest
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	r.Writer.Header().Set("Cache-Control", "no-store")
	return r.Reply(h.tokens.Create(ctx, r.Caller, &request))
}

func (h tokenHandlers) list(ctx context.Context, r *router.Request) error {
	return r.Reply(h.tokens.List(ctx, r.Caller, r.Query.Get("tenant")))
}
