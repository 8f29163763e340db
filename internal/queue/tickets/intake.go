// Package tickets brings tickets from Redis to a worker. It owns all that knows
// asynq and the layout of its keys, and is the only importer of asynq.
//
// The ledger's scripts write each ticket as an asynq task, with the functions of
// Library. A task is done as soon as a worker has the ticket. All that follows is the
// ledger's business, so none of asynq's timeouts or retries can touch a job.
package tickets

import (
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// Library is the Lua with which a script adds, finds and removes tasks.
//
//go:embed tasks.lua
var Library string

// Task is a ticket as it comes out of asynq.
type Task struct {
	// Payload is what the script gave to push_task.
	Payload []byte
	High    bool
	// Head and Spec are those fields of the job. They are empty if they did not come with the task.
	Head, Spec string
}

// Config says which tasks an Intake fetches, and for whom.
type Config struct {
	// NewClient returns a client with a pool of that size, which the Intake will close.
	NewClient func(connections int) *redis.Client
	// HighLane and NormalLane may be the same lane.
	HighLane, NormalLane string
	// AwaitRoom blocks until the worker wants tasks, and returns how many. It returns 0 if the context ends.
	AwaitRoom func(context.Context) int
	// Accept must not block, and must count the task against that room.
	Accept func(Task)
	Log    *slog.Logger
}

// Intake is an asynq server that hands a worker the tasks of two lanes.
type Intake struct {
	// stop hides the types of go-redis, for the reason that queue.connection gives.
	stop func()
}

// Start starts to fetch tasks. The Intake needs a Stop.
func Start(cfg Config) (*Intake, error) {
	client, doorbell := cfg.NewClient(8), newDoorbell(cfg)
	client.AddHook(asynqHook{doorbell})
	server := asynq.NewServerFromRedisClient(client, asynq.Config{
		Concurrency:              64,
		Queues:                   map[string]int{queueName(cfg.HighLane): 2, queueName(cfg.NormalLane): 1},
		StrictPriority:           true,
		TaskCheckInterval:        time.Millisecond, // the doorbell does the waiting
		DelayedTaskCheckInterval: 30 * time.Second,
		JanitorInterval:          time.Hour,
		ShutdownTimeout:          time.Second,
		RetryDelayFunc:           func(int, error, *asynq.Task) time.Duration { return time.Second },
		Logger:                   asynqLog{cfg.Log},
		LogLevel:                 asynq.WarnLevel,
	})
	in := &Intake{stop: func() {
		doorbell.close()
		server.Shutdown()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		doorbell.sendReceipts(ctx, client)
		_ = client.Close()
	}}
	err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		defer doorbell.noteDelivered()
		queue, _ := asynq.GetQueueName(ctx)
		head, spec := doorbell.jobOf(task.Payload())
		cfg.Accept(Task{Payload: task.Payload(), High: queue != queueName(cfg.NormalLane), Head: head, Spec: spec})
		return nil
	}))
	if err != nil {
		in.Stop()
		return nil, fmt.Errorf("start asynq: %w", err)
	}
	return in, nil
}

// Stop returns once the worker will get no more tasks.
func (in *Intake) Stop() { in.stop() }

// queueName is queue_name of tasks.lua.
func queueName(lane string) string { return "sandq." + lane }

// asynqLog lowers asynq's messages to debug: each is about a ticket, which is
// replaced if it is lost, or about an outage, which heartbeats report.
type asynqLog struct{ log *slog.Logger }

func (a asynqLog) Debug(args ...any) { a.log.Debug("asynq", "detail", fmt.Sprint(args...)) }
func (a asynqLog) Info(args ...any)  { a.Debug(args...) }
func (a asynqLog) Warn(args ...any)  { a.Debug(args...) }
func (a asynqLog) Error(args ...any) { a.Debug(args...) }
func (a asynqLog) Fatal(args ...any) { a.log.Error("asynq", "detail", fmt.Sprint(args...)) }
