package catalog

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

// pinTimeout is how long a submission waits for its template's image.
const pinTimeout = 5 * time.Second

// Entry is one version of a template, with the outcome of pinning it.
type Entry struct {
	// Template must not be changed.
	Template template.Template
	// PolicyStamp is the hash of the template's policy.
	PolicyStamp string

	// pinRequests asks for the template to be pinned, or for its image to be checked.
	pinRequests chan struct{}
	// settled is closed after the first try that either pinned or failed for good.
	settled chan struct{}
	// stopPinning ends the entry's goroutine, which then closes stopped.
	stopPinning context.CancelFunc
	stopped     chan struct{}

	mu       sync.Mutex
	revision *template.Revision
	failure  error
}

func newEntry(t template.Template) *Entry {
	return &Entry{
		Template: t, PolicyStamp: t.Policy.Stamp(),
		pinRequests: make(chan struct{}, 1), settled: make(chan struct{}), stopPinning: func() {}, stopped: make(chan struct{}),
	}
}

// successor returns the entry for a new version of the template.
func (e *Entry) successor(t template.Template) *Entry {
	next := newEntry(t)
	revision, _ := e.state()
	if revision == nil {
		return next
	}
	next.requestPin() // workers keep the old revision warm until there is a new one
	if reflect.DeepEqual(e.Template.Source, t.Source) && t.Pin(revision.Image).ID == revision.ID {
		next.revision = revision // only its policy has changed
	}
	return next
}

func (e *Entry) state() (*template.Revision, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.revision, e.failure
}

func (e *Entry) setState(revision *template.Revision, failure error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.revision, e.failure = revision, failure
}

func (e *Entry) requestPin() {
	select {
	case e.pinRequests <- struct{}{}:
	default:
	}
}

// awaitPin returns the entry's state, after a bounded wait if it has never been pinned.
func (e *Entry) awaitPin(ctx context.Context) (*template.Revision, error) {
	if revision, failure := e.state(); revision != nil || failure != nil {
		return revision, failure
	}
	e.requestPin()
	select {
	case <-e.settled:
	case <-ctx.Done():
	case <-time.After(pinTimeout):
	}
	return e.state()
}

// refusal is what a job gets for a failure to pin. One that has a code of its own keeps it.
func (e *Entry) refusal(failure error) *api.Error {
	if typed, ok := errors.AsType[*api.Error](failure); ok {
		return new(*typed) // a copy, since callers amend it
	}
	return e.noImage(failure)
}

func (e *Entry) noImage(failure error) *api.Error {
	return api.NewError(api.CodeImageUnavailable, "template %s has no image: %v", api.Quote(e.Template.Name), failure).At("template")
}

func (e *Entry) notReady() *api.Error {
	return api.NewError(api.CodeTemplateNotReady, "the image of template %s is still being built", api.Quote(e.Template.Name)).RetryAfter(time.Second)
}
