package queue

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// BatchRef names a batch.
type BatchRef struct{ Tenant, ID string }

func (r BatchRef) String() string { return r.Tenant + ":" + r.ID }

// BatchHead is what a batch was created with.
type BatchHead struct {
	Name       string            `json:"name,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Defaults   api.BatchDefaults `json:"defaults"`
	RetentionS float64           `json:"retention_s,omitempty"`
}

// Batch is a batch as the ledger has it.
type Batch struct {
	Ref    BatchRef
	Head   BatchHead
	fields map[string]string
}

func decodeBatch(ref BatchRef, fields map[string]string) (*Batch, error) {
	if len(fields) == 0 {
		return nil, ErrNotFound
	}
	if err := codec.CheckVersion("batch "+ref.ID, int(integer(fields["v"])), FormatVersion); err != nil {
		return nil, err
	}
	b := &Batch{Ref: ref, fields: fields}
	if b.has("expired") {
		return nil, ErrExpired
	}
	if err := codec.Unmarshal([]byte(fields["head"]), &b.Head); err != nil {
		return nil, fmt.Errorf("read batch %s: %w", ref, err)
	}
	return b, nil
}

func (b *Batch) has(field string) bool { return b.fields[field] != "" }

func (b *Batch) time(field string) time.Time { return time.UnixMicro(integer(b.fields[field])).UTC() }

// Fingerprint returns the one that it was created with.
func (b *Batch) Fingerprint() string { return b.fields["fingerprint"] }

// State returns where the batch stands.
func (b *Batch) State() api.BatchState {
	switch {
	case !b.has("closed"):
		return api.BatchOpen
	case !b.has("rested"):
		return api.BatchClosed
	}
	return api.BatchFinished
}

// Info returns the batch as callers see it.
func (b *Batch) Info(retention time.Duration) api.Batch {
	info := api.Batch{
		ID: b.Ref.ID, Name: b.Head.Name, Labels: b.Head.Labels, State: b.State(), Canceled: b.has("canceled"),
		Round: int(integer(b.fields["round"])), Counts: map[api.Status]int64{}, OutputLost: integer(b.fields["output_lost"]),
		RetentionS: b.Head.RetentionS, CreatedAt: b.time("created"), ResultSubject: api.ResultSubject(b.Ref.Tenant, b.Ref.ID, "*"),
	}
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	for _, status := range api.Statuses() {
		info.Counts[status] = integer(b.fields["jobs:"+string(status)])
		info.Rows += info.Counts[status]
	}
	if b.has("rested") {
		info.ExpiresAt = new(b.time("rested").Add(retention))
	}
	if info.State == api.BatchFinished {
		info.FinishedAt = new(b.time("rested"))
	}
	return info
}

// Terms are what a row was admitted on. A retry runs it again on the same ones.
type Terms struct {
	Template, Revision string
	// Policy is a hash of the template's policy at the time.
	Policy string
	High   bool
	// A revision is the template's own, unless it is a snapshot's or has the imported image that a row named.
	FromSnapshot bool
	Import       string
}

const snapshotOrigin = "snapshot"

// fields returns the fields of a batch's hash that hold the terms.
func (t Terms) fields() []string {
	fields := []string{strings.Join([]string{"terms", t.Template, t.Revision, t.Policy, strconv.FormatBool(t.High)}, ":")}
	if t.FromSnapshot {
		return append(fields, "origin:"+t.Revision+":"+snapshotOrigin)
	}
	if t.Import != "" {
		return append(fields, "origin:"+t.Revision+":"+t.Import)
	}
	return fields
}

// Terms returns those of all the batch's rows.
func (b *Batch) Terms() (all []Terms) {
	origins := map[string]string{}
	for field := range b.fields {
		if parts := strings.SplitN(field, ":", 3); len(parts) == 3 && parts[0] == "origin" {
			origins[parts[1]] = parts[2]
		}
	}
	for _, field := range slices.Sorted(maps.Keys(b.fields)) {
		parts := strings.Split(field, ":")
		if len(parts) != 5 || parts[0] != "terms" {
			continue
		}
		terms := Terms{Template: parts[1], Revision: parts[2], Policy: parts[3], High: parts[4] == "true"}
		if origin := origins[terms.Revision]; origin == snapshotOrigin {
			terms.FromSnapshot = true
		} else {
			terms.Import = origin
		}
		all = append(all, terms)
	}
	return all
}
