// Package queue owns the ledger, which is the record of every job in Redis, as one small
// store for each kind of record. With the packages below it, it is the only importer of go-redis.
//
// Every change is one Lua script that is safe to repeat, so after an unclear
// reply a caller makes the same call again. docs/architecture.md has the states.
package queue

import (
	"context"
	"errors"
	"fmt"
)

// FormatVersion is the version of each record that the ledger stores.
const FormatVersion = 1

// LedgerVersion is that of the ledger as a whole. Version 2 added counters, and version 3 hibernated
// sessions. A release of an earlier version would not keep those up, so it must not open the ledger.
const LedgerVersion = 3

// Ledger is a connection to Redis, with one store for each kind of record. All are safe
// for concurrent use, and any number of dispatchers may run their upkeep at once.
type Ledger struct {
	Jobs      *Jobs
	Tickets   *Tickets
	Holds     *Holds
	Outbox    *Outbox
	Batches   *Batches
	Rows      *Rows
	Sessions  *Sessions
	Hosting   *Hosting
	Snapshots *Snapshots
	Workers   *Workers
	Blobs     *Blobs
	Objects   *Objects
	Buckets   *Buckets
	Usage     *Usage
	Deletions *Deletions
	Templates *Templates
	Images    *Images
	Imports   *Imports
	Tokens    *Tokens
	Shares    *Shares
	Retention *Retention
	Fleet     *Fleet
	Server    *Server

	client, heartbeatClient connection
}

// Open connects, and checks that Redis is new enough and that this release can read what is stored.
func Open(ctx context.Context, redisURL string) (*Ledger, error) {
	connector, err := newConnector(redisURL)
	if err != nil {
		return nil, err
	}
	l := newLedger(connector)
	err = l.Server.checkVersion(ctx)
	if err == nil {
		err = l.Server.checkFormat(ctx)
	}
	if err != nil {
		l.Close()
		if refusal, ok := errors.AsType[sentinelRefusal](err); ok {
			err = refusal // no wait will mend it
		}
		return nil, fmt.Errorf("open the ledger at %s: %w", connector.options.Addr, err)
	}
	return l, nil
}

func newLedger(connector *connector) *Ledger {
	client := connector.newClient(64)
	heartbeatClient := connector.newClient(2)
	sessions := &Sessions{client: client}
	workers := &Workers{client: client, heartbeatClient: heartbeatClient}
	return &Ledger{
		Jobs:      &Jobs{client: client},
		Tickets:   &Tickets{client: client, connect: func(poolSize int) connection { return connector.newClient(poolSize) }},
		Holds:     &Holds{client: client},
		Outbox:    &Outbox{client: client},
		Batches:   &Batches{client: client},
		Rows:      &Rows{client: client},
		Sessions:  sessions,
		Hosting:   &Hosting{client: client},
		Snapshots: &Snapshots{client: client},
		Workers:   workers,
		Blobs:     &Blobs{client: client},
		Objects:   &Objects{client: client},
		Buckets:   &Buckets{client: client},
		Usage:     &Usage{client: client},
		Deletions: &Deletions{client: client},
		Templates: &Templates{client: client},
		Images:    &Images{client: client},
		Imports:   &Imports{client: client},
		Tokens:    &Tokens{client: client},
		Shares:    &Shares{client: client},
		Retention: &Retention{client: client},
		Fleet:     &Fleet{client: client, workers: workers, sessions: sessions},
		Server:    &Server{client: client, usesSentinel: connector.sentinels != nil},

		client:          client,
		heartbeatClient: heartbeatClient,
	}
}

// Ping reports whether Redis answers.
func (l *Ledger) Ping(ctx context.Context) error { return classify(redisOf(l.client).Ping(ctx).Err()) }

// Close disconnects.
func (l *Ledger) Close() {
	_ = redisOf(l.client).Close()
	_ = redisOf(l.heartbeatClient).Close()
}
