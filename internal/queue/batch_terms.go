package queue

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/queue/script"
)

var batchAddTermsScript = loadScript("batch_add_terms")

// Terms are what a row was admitted on. A retry runs it again on the same ones.
type Terms struct {
	Template, Revision string
	// Policy is a hash of the template's policy at the time.
	Policy string
	High   bool
}

func (t Terms) field() string {
	return strings.Join([]string{"terms", t.Template, t.Revision, t.Policy, strconv.FormatBool(t.High)}, ":")
}

// Terms returns those of all the batch's rows.
func (b *Batch) Terms() (all []Terms) {
	for _, field := range slices.Sorted(maps.Keys(b.fields)) {
		if parts := strings.Split(field, ":"); len(parts) == 5 && parts[0] == "terms" {
			all = append(all, Terms{parts[1], parts[2], parts[3], parts[4] == "true"})
		}
	}
	return all
}

// NoteTerms adds those that the batch lacks. Call it before their rows are appended.
func (l *Ledger) NoteTerms(ctx context.Context, b *Batch, terms map[Terms]bool) error {
	var fields []any
	for t := range terms {
		if !b.has(t.field()) {
			fields = append(fields, t.field())
		}
	}
	if fields == nil {
		return nil
	}
	return l.changeBatch(ctx, batchAddTermsScript, script.Args{"batch": b.Ref.String(), "field_list": fields})
}
