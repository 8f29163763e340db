//go:build linux

package worker

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
)

const listenTimeout = 30 * time.Second

// gateway is one for the process, as is the limit of open files that it protects.
var gateway = egress.NewGateway(egress.Host())

type listenFunc = func(ctx context.Context, port int) (net.Listener, error)

// connect serves a cell's proxy until disconnect is called, if its template has a
// network. It is not cut short by a cancel, which would leave the sandbox in doubt.
func (w *Worker) connect(ctx context.Context, t *template.Template, listen listenFunc, about ...any) (disconnect func(), err error) {
	if len(t.Network) == 0 {
		return func() {}, nil
	}
	rules, err := egress.Parse(t.Network)
	if err != nil {
		return nil, fmt.Errorf("the template's allow-list %w", err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listenTimeout)
	defer cancel()
	listener, err := listen(ctx, egress.Port)
	if err != nil {
		return nil, fmt.Errorf("open the cell's proxy: %w", err)
	}
	return gateway.Serve(listener, rules, w.log.With(about...).With("template", t.Name)), nil
}

// connectStep is connect for the cell that a job without a session has staged.
func (j *job) connectStep(ctx context.Context, ready *readyJob) (disconnect func(), err error) {
	return j.connect(ctx, &ready.revision.Template, ready.lease.Sandbox.Listen, "tenant", j.hold.Ref.Tenant, "job", j.hold.Ref.ID)
}

func (w *Worker) connectSession(ctx context.Context, record *queue.SessionRecord, cell runner.Session) (disconnect func(), err error) {
	var revision *template.Revision
	err = retry.While(ctx, queue.Passing, func() (err error) {
		revision, err = w.stock.revision(ctx, record.Spec.Revision)
		return err
	})
	if err != nil {
		return nil, err
	}
	return w.connect(ctx, &revision.Template, cell.Listen, "tenant", record.Ref.Tenant, "session", record.Ref.ID)
}
