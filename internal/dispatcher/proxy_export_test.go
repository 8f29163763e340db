package dispatcher

import (
	"log/slog"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/results"
)

// Relay passes the requests of the tenant "team" to the worker "w". The header
// Worker names another, and Foreign marks a request for a port.
func Relay(store *results.Store) (_ http.HandlerFunc, stop func()) {
	s := &server{Service: &Service{workers: newWorkerLinks(store), log: slog.New(slog.DiscardHandler)}}
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{server: s, ctx: r.Context(), w: w, r: r, caller: auth.Identity{Tenant: "team"}}
		if err := c.relay("w"+r.Header.Get("Worker"), r.Header.Get("Foreign") != ""); err != nil {
			refusal := s.Explain(c.ctx, err)
			writeJSON(w, refusal.HTTPStatus(), api.ErrorBody{Error: refusal})
		}
	}, s.workers.close
}
