package dispatcher

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// lookInterval is how often the file is read. A change counts once two looks agree.
const lookInterval = 500 * time.Millisecond

// reloader hands a changed config file to those who use its templates and tenants.
type reloader struct {
	catalog *catalog.Catalog
	quotas  *control.Quotas
	ledger  *queue.Ledger
	log     *slog.Logger
}

// follow watches a file that is in force until stop is called.
func (r *reloader) follow(inForce *template.File) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	var watching sync.WaitGroup
	watching.Go(func() { r.watch(ctx, template.Follow(inForce), hangups) })
	return func() {
		cancel()
		watching.Wait()
		signal.Stop(hangups)
	}
}

func (r *reloader) watch(ctx context.Context, follower *template.Follower, hangups <-chan os.Signal) {
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	ledgerIsBehind := false
	for {
		asked := false
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			asked = true
		case <-ticker.C:
		}
		file, err := follower.Look(asked)
		if err != nil {
			r.log.Error("refused the config, and kept the last one", "error", err)
		}
		if file != nil {
			ledgerIsBehind = r.apply(ctx, file) != nil
		} else if ledgerIsBehind {
			ledgerIsBehind = r.tellLedger(ctx) != nil
		}
	}
}

// apply puts a file in force on this dispatcher. Its error is that of tellLedger.
func (r *reloader) apply(ctx context.Context, file *template.File) error {
	r.quotas.SetTenants(file.Tenants)
	changed := r.catalog.Replace(file.Templates)
	err := r.tellLedger(ctx)
	if err != nil && ctx.Err() == nil {
		r.log.Warn("could not tell the ledger of the new config, and will try again", "error", err)
	}
	r.log.Info("reloaded the config", "path", file.Path, "changed_templates", changed)
	return err
}

// tellLedger stores what workers and the ledger's scripts need of the config that is in force.
func (r *reloader) tellLedger(ctx context.Context) error {
	return errors.Join(r.ledger.Templates.KeepOnly(ctx, r.catalog.Names()), r.ledger.Shares.Set(ctx, r.quotas.Shares()))
}
