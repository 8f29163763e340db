package queue

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
	"github.com/sandq/sandq/internal/queue/tickets"
)

var ticketRepairScript = loadScript("ticket_repair")

// Ticket names a job that was waiting for a worker. It may be stale.
type Ticket struct {
	Ref    Ref
	Number int64
	High   bool
	// Weight is that of the job's tenant.
	Weight float64
	// Preview, unless nil, lets a worker prepare the job while it waits for its Take.
	Preview *Preview
}

// Preview is the part of a job that never changes.
type Preview struct {
	Head Head
	Spec []byte
}

// Consumer is a worker that wants tickets.
type Consumer interface {
	// AwaitRoom returns how many tickets the worker wants, once it wants any, or else 0.
	AwaitRoom(context.Context) int
	// Accept must not block, and must count the ticket against that room.
	Accept(Ticket)
}

// Tickets brings tickets to workers, and replaces those that are lost.
type Tickets struct {
	client  connection
	connect func(poolSize int) connection
}

// StartIntake starts to fetch the tickets of a group.
func (t *Tickets) StartIntake(group string, consumer Consumer, log *slog.Logger) (*tickets.Intake, error) {
	return t.startIntake(lane(group, true), lane(group, false), consumer, log)
}

// StartSessionIntake starts to fetch the tickets of the jobs in a worker's sessions.
func (t *Tickets) StartSessionIntake(workerID string, consumer Consumer, log *slog.Logger) (*tickets.Intake, error) {
	return t.startIntake("@"+workerID, "@"+workerID, consumer, log)
}

func (t *Tickets) startIntake(highLane, normalLane string, consumer Consumer, log *slog.Logger) (*tickets.Intake, error) {
	return tickets.Start(tickets.Config{
		NewClient:  func(poolSize int) *redis.Client { return redisOf(t.connect(poolSize)) },
		HighLane:   highLane,
		NormalLane: normalLane,
		AwaitRoom:  consumer.AwaitRoom,
		Log:        log,
		Accept: func(task tickets.Task) {
			ticket, err := decodeTicket(task)
			if err != nil {
				log.Error("dropped a ticket", "error", err) // upkeep makes another
				return
			}
			consumer.Accept(ticket)
		},
	})
}

func decodeTicket(task tickets.Task) (Ticket, error) {
	var payload struct {
		V      int     `json:"v"`
		Job    string  `json:"job"`
		Number int64   `json:"number"`
		Weight float64 `json:"weight"`
	}
	if err := codec.Unmarshal(task.Payload, &payload); err != nil {
		return Ticket{}, err
	}
	if err := codec.CheckVersion("a ticket", payload.V, FormatVersion); err != nil {
		return Ticket{}, err
	}
	ticket := Ticket{Ref: ParseRef(payload.Job), Number: payload.Number, High: task.High, Weight: cmp.Or(payload.Weight, 1)}
	var head Head
	if task.Spec != "" && codec.Unmarshal([]byte(task.Head), &head) == nil {
		ticket.Preview = &Preview{Head: head, Spec: []byte(task.Spec)}
	}
	return ticket, nil
}

// Repair replaces tickets and wake-ups that never reached a worker, and takes back tickets that have become unfair.
func (t *Tickets) Repair(ctx context.Context) error {
	lanes, err := redisOf(t.client).SMembers(ctx, keys.Lanes).Result()
	for _, lane := range lanes {
		if err := runUntilDone(ctx, t.client, ticketRepairScript, script.Args{"lane": lane}); err != nil {
			return err
		}
	}
	return classify(err)
}
