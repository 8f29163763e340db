package bus

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

var (
	// ErrUnavailable marks a call that got no clear reply.
	ErrUnavailable = errors.New("NATS is unavailable")
	// ErrFull means that a stream, or the disk under it, has no room.
	ErrFull = errors.New("JetStream is full")
	// ErrMissing means that bytes which were stored are no longer there.
	ErrMissing = errors.New("JetStream no longer has the data")
)

// JetStream's codes for a lack of room.
const (
	codeAccountResourcesExceeded jetstream.ErrorCode = 10002
	codeInsufficientResources    jetstream.ErrorCode = 10023
	codeStorageExceeded          jetstream.ErrorCode = 10047
	codeStoreFailed              jetstream.ErrorCode = 10077
)

// classify marks an error of nats.go as ErrFull or ErrUnavailable.
func classify(err error) error {
	switch {
	case err == nil:
		return nil
	case isLackOfRoom(err):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func isLackOfRoom(err error) bool {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if !refused {
		return false
	}
	switch refusal.ErrorCode {
	case codeAccountResourcesExceeded, codeInsufficientResources, codeStorageExceeded:
		return true
	case codeStoreFailed:
		// A store is closed when the server is stopping.
		return !strings.Contains(refusal.Description, "closed")
	}
	return false
}
