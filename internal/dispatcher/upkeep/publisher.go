package upkeep

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

// resultsAtOnce bounds the results that are being published together.
const resultsAtOnce = 32

// Publisher sends to NATS what the ledger has to tell: the results in its outbox, and the events of sessions.
type Publisher struct {
	ledger  *queue.Ledger
	bus     *bus.Conn
	results *results.Store
	output  *joboutput.Reader
	// name identifies this dispatcher.
	name                  string
	resultsDue, eventsDue trigger
}

// NewPublisher returns a publisher that does nothing until its passes run.
func NewPublisher(ledger *queue.Ledger, conn *bus.Conn, results *results.Store, output *joboutput.Reader) *Publisher {
	return &Publisher{ledger: ledger, bus: conn, results: results, output: output, name: api.NewID(), resultsDue: newTrigger(), eventsDue: newTrigger()}
}

// Passes returns the publisher's work.
func (p *Publisher) Passes() []Pass {
	return []Pass{
		{What: "publish results", Every: promptInterval, Run: p.emptyOutbox, wake: p.resultsDue},
		{What: "publish the events of sessions", Every: promptInterval, Run: p.publishEvents, wake: p.eventsDue},
	}
}

// ResultsDue asks for the outbox to be emptied now.
func (p *Publisher) ResultsDue() { p.resultsDue.fire() }

// SessionEventsDue asks for the events of sessions to be published now.
func (p *Publisher) SessionEventsDue() { p.eventsDue.fire() }

// emptyOutbox publishes the results of jobs that no worker ended, such as expired and
// lost ones, and those that a worker failed to publish.
func (p *Publisher) emptyOutbox(ctx context.Context) error {
	for {
		if !p.bus.Connected() {
			return bus.ErrUnavailable
		}
		records, err := p.ledger.Outbox.Lease(ctx)
		if err != nil || len(records) == 0 {
			return err
		}
		published, err := p.publishAll(ctx, records)
		if err := errors.Join(err, p.ledger.Outbox.Remove(ctx, published)); err != nil {
			return err
		}
	}
}

// publishAll returns the jobs that it has published, and the first failure.
func (p *Publisher) publishAll(ctx context.Context, records []*queue.Record) (published []queue.Ref, err error) {
	failures := make([]error, len(records))
	var group errgroup.Group
	group.SetLimit(resultsAtOnce)
	for i, record := range records {
		group.Go(func() error {
			failures[i] = p.publish(ctx, record)
			return failures[i]
		})
	}
	err = group.Wait()
	for i, record := range records {
		if failures[i] == nil {
			published = append(published, record.Ref)
		}
	}
	return published, err
}

func (p *Publisher) publish(ctx context.Context, record *queue.Record) error {
	outcome, err := p.read(ctx, record)
	if errors.Is(err, blobs.ErrBucketUnavailable) { // the result need not wait for its output
		outcome, err = results.Outcome{Info: record.Info(), Abridged: true, Traceparent: record.Head.Trace}, nil
	}
	if err != nil {
		return err
	}
	outcome.Tenant = record.Ref.Tenant
	return p.results.PublishOutcome(ctx, outcome)
}

func (p *Publisher) read(ctx context.Context, record *queue.Record) (results.Outcome, error) {
	streams, err := p.output.Streams(ctx, record, results.MaxMessageOutput)
	if err != nil {
		return results.Outcome{}, err
	}
	outcome := results.Outcome{Info: record.Info(), Stdout: streams.Stdout, Stderr: streams.Stderr, Traceparent: record.Head.Trace}
	outcome.Info.OutputLost = outcome.Info.OutputLost || streams.Lost
	outcome.Abridged = record.Result.ReportBytes > results.MaxMessageOutput
	if !outcome.Abridged {
		err = p.output.AttachReport(ctx, record, &outcome.Info)
	}
	return outcome, err
}

func (p *Publisher) publishEvents(ctx context.Context) error {
	return p.ledger.Sessions.PublishEvents(ctx, p.name, func(ctx context.Context, events []queue.SessionEvent) error {
		for _, e := range events {
			event := api.SessionMessage{ID: e.Ref.ID, State: e.State, Reason: e.Reason, Key: e.Key, Labels: e.Labels}
			if err := p.results.AnnounceSession(e.Ref.Tenant, event); err != nil {
				return err
			}
		}
		return p.bus.Ping(ctx)
	})
}
