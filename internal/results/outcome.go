package results

import (
	"context"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/codec"
)

// Outcome is a final job, with as much of its output as fits a message.
type Outcome struct {
	Tenant string
	Info   api.JobInfo
	// Stdout and Stderr are the start of each stream.
	Stdout, Stderr []byte
	// Abridged says that Info lacks something that the HTTP API has.
	Abridged bool
	// Traceparent may be empty.
	Traceparent string
}

// PublishOutcome sends a final job to its result subject, and returns once
// JetStream has a copy. A session's job also goes to the subject of that session's results.
func (s *Store) PublishOutcome(ctx context.Context, o Outcome) error {
	msg := &bus.Message{Subject: o.Info.ResultSubject, Data: codec.MustMarshal(api.ResultMessage{
		V: api.MessageVersion, JobInfo: o.Info, Stdout: asBin(o.Stdout), Stderr: asBin(o.Stderr),
		OutputComplete: !o.Abridged && int64(len(o.Stdout)) == o.Info.StdoutBytes && int64(len(o.Stderr)) == o.Info.StderrBytes,
	})}
	if o.Traceparent != "" {
		msg.Header = bus.Header{"traceparent": {o.Traceparent}}
	}
	if o.Info.Session != "" { // the server has this copy once it has confirmed the next
		if err := s.bus.Publish(api.SessionResultsSubject(o.Tenant, o.Info.Session), msg.Data); err != nil {
			return err
		}
	}
	return s.bus.JetStream.Append(ctx, msg)
}

// asBin keeps an empty stream from being encoded as nil.
func asBin(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}
