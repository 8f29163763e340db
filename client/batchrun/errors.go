package batchrun

import (
	"errors"

	"github.com/sandq/sandq/api"
)

// The refusals that a caller can act on. Test for them with [errors.Is].
var (
	// ErrLocked means that another run is writing the same file of results.
	ErrLocked = errors.New("another run is writing the results")
	// ErrUnreadableState means that OUT.sandq is damaged, or from a later version.
	// Options.Fresh replaces it.
	ErrUnreadableState = errors.New("the state of the earlier run cannot be read")
	// ErrInvalidRows means that some rows are invalid, so none was queued.
	// Options.SkipInvalid runs the others.
	ErrInvalidRows = errors.New("the input has invalid rows")
	// ErrBatchGone means that the rows were submitted before, as a batch that the
	// dispatcher does not have. Options.Fresh runs them all again.
	ErrBatchGone = errors.New("the batch of the earlier run is gone")
	// ErrTemplateChanged means that the rows have run before, under a template that is no longer
	// the same. Options.Fresh runs them all again.
	ErrTemplateChanged = errors.New("a template has changed since the earlier run")
	// ErrNothingChosen means that no earlier result matches Options.Rerun.
	ErrNothingChosen = errors.New("no row is chosen")
)

// refusal matches one of the errors above, and has the message of its detail.
type refusal struct{ kind, detail error }

func (r refusal) Error() string   { return r.detail.Error() }
func (r refusal) Unwrap() []error { return []error{r.kind, r.detail} }

func hasCode(err error, code api.Code) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == code
}
