package httpapi

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

const readinessTimeout = 2 * time.Second

// publicHandlers answer without a token.
type publicHandlers struct {
	fleet   *control.Fleet
	metrics http.Handler
}

func (h publicHandlers) routes() []router.Route {
	return []router.Route{
		{
			Method: http.MethodGet, Path: "/healthz", Op: control.Operation{Name: "getHealth"}, Summary: "Succeeds while the process runs",
			Reply: plainText, Public: true, Handle: getHealth,
		},
		{
			Method: http.MethodGet, Path: "/readyz", Op: control.Operation{Name: "getReadiness"}, Summary: "Succeeds while Redis and NATS answer",
			Reply: plainText, Public: true, Handle: h.getReadiness,
		},
		{
			Method: http.MethodGet, Path: "/metrics", Op: control.Operation{Name: "getMetrics"}, Summary: "Prometheus metrics",
			Reply: plainText, Public: true, Handle: h.getMetrics,
		},
		{
			Method: http.MethodGet, Path: "/openapi.json", Op: control.Operation{Name: "getOpenAPI"}, Summary: "This description",
			Reply: map[string]any{}, Public: true, Handle: getOpenAPI,
		},
	}
}

func getHealth(_ context.Context, r *router.Request) error {
	_, _ = io.WriteString(r.Writer, "ok\n")
	return nil
}

func (h publicHandlers) getReadiness(ctx context.Context, r *router.Request) error {
	ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
	defer cancel()
	if err := h.fleet.Ready(ctx); err != nil {
		return err
	}
	return getHealth(ctx, r)
}

func (h publicHandlers) getMetrics(_ context.Context, r *router.Request) error {
	h.metrics.ServeHTTP(r.Writer, r.HTTP)
	return nil
}

func getOpenAPI(_ context.Context, r *router.Request) error {
	document, err := openAPI(r.AllRoutes()).MarshalJSON()
	if err == nil {
		r.Writer.Header().Set("Content-Type", "application/json")
		_, _ = r.Writer.Write(document)
	}
	return err
}
