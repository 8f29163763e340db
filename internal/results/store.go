// Package results owns what jobs and sessions send over NATS: a running job's
// output, its result, and the events of sessions.
package results

import (
	"log/slog"

	"github.com/sandq/sandq/internal/bus"
)

// Store publishes, replays and watches. It is safe for concurrent use.
type Store struct {
	bus *bus.Conn
	log *slog.Logger
}

// NewStore returns a store that lasts as long as the connection.
func NewStore(conn *bus.Conn, log *slog.Logger) *Store { return &Store{bus: conn, log: log} }
