package telemetry

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// ServeProbes serves /metrics, /healthz and /readyz until stop is called.
func (t *Telemetry) ServeProbes(listener net.Listener, ready func(context.Context) error) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", t.Metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if ready(ctx) != nil {
			http.Error(w, "Redis or NATS does not answer", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(listener) // it ends with Close
	}()
	return func() {
		_ = server.Close()
		<-done
	}
}
