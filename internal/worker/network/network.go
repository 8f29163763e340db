//go:build linux

// Package network gives a cell the proxy that its template's allow-list asks for.
package network

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/template"
)

const listenTimeout = 30 * time.Second

// gateway is one for the process, as is the limit of open files that it protects.
var gateway = egress.NewGateway(egress.Host())

// Cell can listen on a port of its own loopback.
type Cell interface {
	Listen(ctx context.Context, port int) (net.Listener, error)
}

// Connect serves a cell's proxy until disconnect is called, if its template has a network.
// It is not cut short by a cancel, which would leave the sandbox in an unknown state.
func Connect(ctx context.Context, cell Cell, tenant string, t *template.Template, log *slog.Logger) (disconnect func(), err error) {
	if len(t.Network) == 0 {
		return func() {}, nil
	}
	rules, err := egress.Parse(t.Network)
	if err != nil {
		return nil, fmt.Errorf("the template's allow-list %w", err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listenTimeout)
	defer cancel()
	listener, err := cell.Listen(ctx, egress.Port)
	if err != nil {
		return nil, fmt.Errorf("open the cell's proxy: %w", err)
	}
	return gateway.Serve(listener, tenant, rules, log.With("tenant", tenant, "template", t.Name)), nil
}
