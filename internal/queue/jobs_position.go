package queue

import (
	"context"
	"fmt"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/script"
)

var positionScript = loadScript("job_position")

// Place is where a job that is not final is kept.
type Place string

// The places of a job.
const (
	// PlaceBacklog is for a job that waits for a ticket.
	PlaceBacklog Place = "backlog"
	// PlaceLine is for a session's job that waits for its turn.
	PlaceLine Place = "line"
	// PlaceDelayed is for a job that waits for the end of a back-off.
	PlaceDelayed Place = "delayed"
	// PlaceTicketed is for a job that has a ticket.
	PlaceTicketed Place = "ticketed"
	// PlaceHeld is for a job that a worker has taken.
	PlaceHeld Place = "held"
)

// Position is where one job stands among those that wait.
type Position struct {
	Status   api.Status `json:"status"`
	Place    Place      `json:"place"`
	Group    string     `json:"group"`
	Attempts int        `json:"attempts"`
	Setbacks int        `json:"setbacks"`
	// Worker is the id of the one that holds the job, or has its session.
	Worker          string `json:"worker"`
	InSession       bool   `json:"session"`
	SessionStarting bool   `json:"starting"`
	// SessionMustWake says that its session is hibernated, or is about to be.
	SessionMustWake bool `json:"must_wake"`
	// Dequeued says that its ticket has left the queue.
	Dequeued bool `json:"dequeued"`
	// Ahead is the least number of jobs that come first.
	Ahead int64 `json:"ahead"`
	// Cap is its tenant's max_running if that holds it back, and else 0.
	Cap int64 `json:"cap"`
	// OutOfRoom says that it waits for room in the store: to start, or to store its output.
	OutOfRoom bool `json:"out_of_room"`
	// DueMicros is the end of its back-off, as a Unix time.
	DueMicros int64 `json:"due"`
}

// Position returns where a job stands. It writes nothing.
func (j *Jobs) Position(ctx context.Context, ref Ref) (*Position, error) {
	packed, err := run(ctx, j.client, positionScript, script.Args{"ref": ref.String()}).Text()
	if err != nil {
		return nil, notFound(err)
	}
	position := new(Position)
	if err := codec.Unmarshal([]byte(packed), position); err != nil {
		return nil, fmt.Errorf("read where job %s stands: %w", ref, err)
	}
	return position, nil
}
