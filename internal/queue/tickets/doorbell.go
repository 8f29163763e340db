package tickets

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
	"github.com/sandq/sandq/internal/retry"
)

const (
	// maxWait stays far below asynq's lease of 30 s, whose clock starts before the wait.
	maxWait = 5 * time.Second
	// replyTimeout is how long Redis may take to answer once a wait is over.
	replyTimeout = 5 * time.Second
	// errorPause keeps asynq from spinning while Redis is away.
	errorPause = 200 * time.Millisecond
	// maxHighStreak is how many high tasks in a row a worker takes while others wait.
	maxHighStreak = 8
)

//go:embed dequeue.lua
var dequeueSource string

var dequeueScript = script.New("dequeue", Library, dequeueSource)

// doorbell turns asynq's polling into waiting. It answers asynq's dequeue once the
// worker has room, and a token has come on the doorbell list of one of its lanes.
type doorbell struct {
	client               *redis.Client
	highLane, normalLane string
	awaitRoom            func(context.Context) int
	// ctx is canceled by close.
	ctx    context.Context
	cancel context.CancelFunc

	// current is the task that asynq was given last, and delivered gets a value when the worker has it.
	current   atomic.Pointer[dequeued]
	delivered chan struct{}

	receipts receipts

	// Only the one goroutine from which asynq dequeues uses the fields below.

	// fetched are the tasks that asynq has not been given yet.
	fetched []dequeued
	// inTransit says that current may not have reached the worker.
	inTransit  bool
	highStreak int
}

// dequeued is asynq's encoding of a task, with the head and spec of its job.
type dequeued struct{ message, head, spec string }

func newDoorbell(cfg Config) *doorbell {
	d := &doorbell{
		client:     cfg.NewClient(2).WithTimeout(maxWait + replyTimeout),
		highLane:   cfg.HighLane,
		normalLane: cfg.NormalLane,
		awaitRoom:  cfg.AwaitRoom,
		delivered:  make(chan struct{}, 1),
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// nextMessage returns a task's message, or redis.Nil if none comes for a while.
func (d *doorbell) nextMessage() (string, error) {
	ctx, cancel := context.WithTimeout(d.ctx, maxWait)
	defer cancel()
	if d.inTransit {
		// The worker's room counts that task only once the worker has it.
		select {
		case <-d.delivered:
		case <-ctx.Done():
		}
		d.inTransit = false
	}
	if len(d.fetched) == 0 {
		d.fetched = d.fetch(ctx)
	}
	if len(d.fetched) == 0 {
		return "", redis.Nil
	}
	task := d.fetched[0]
	d.fetched = d.fetched[1:]
	d.inTransit = true
	d.current.Store(&task)
	return task.message, nil
}

// fetch waits for room and then for a token, and returns some tasks of one lane, or none.
func (d *doorbell) fetch(ctx context.Context) []dequeued {
	room := d.awaitRoom(ctx)
	switch {
	case d.ctx.Err() != nil:
		return nil
	case room <= 0:
		d.sendReceipts(d.ctx, d.client)
		return nil
	}
	first, second := d.highLane, d.normalLane
	if d.highStreak >= maxHighStreak {
		first, second = second, first
	}
	// Sent together with the wait, the dequeue shares one write to Redis's log with the ticket.
	pipeline := d.client.Pipeline()
	pipeline.BLPop(d.ctx, maxWait, keys.Doorbell(first), keys.Doorbell(second))
	return d.dequeue(pipeline, min(room, max(maxHighStreak-d.highStreak, 1)), first, second)
}

// dequeue runs the pipeline, and then takes some tasks from the first of the lanes that has any.
func (d *doorbell) dequeue(pipeline redis.Pipeliner, maxTasks int, lanes ...any) []dequeued {
	args := script.Args{"max_tasks": maxTasks, "done_tasks": d.receipts.take(), "lane_list": lanes}
	cmd := script.Queue(d.ctx, pipeline, dequeueScript, args)
	_, _ = pipeline.Exec(d.ctx) // cmd has any error that matters
	if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		cmd = script.Run(d.ctx, d.client, dequeueScript, args)
	}
	reply, err := cmd.Slice()
	if err != nil {
		d.highStreak = 0
		if !errors.Is(err, redis.Nil) {
			retry.Sleep(d.ctx, errorPause)
		}
		return nil
	}
	var tasks []dequeued
	for _, item := range reply[1:] {
		fields, _ := item.([]any)
		tasks = append(tasks, dequeued{message: stringAt(fields, 0), head: stringAt(fields, 1), spec: stringAt(fields, 2)})
	}
	// A streak ends once the normal lane has been asked, whether or not it had a task.
	if lanes[0] == d.highLane && stringAt(reply, 0) == d.highLane {
		d.highStreak += len(tasks)
	} else {
		d.highStreak = 0
	}
	return tasks
}

// sendReceipts is for when no dequeue is to come soon.
func (d *doorbell) sendReceipts(ctx context.Context, client *redis.Client) {
	if done := d.receipts.take(); done != "" {
		_ = script.Run(ctx, client, dequeueScript, script.Args{"max_tasks": 0, "done_tasks": done}).Err()
	}
}

// jobOf returns the head and spec that came with the task that has this payload, if they are at hand.
func (d *doorbell) jobOf(payload []byte) (head, spec string) {
	task := d.current.Swap(nil)
	if task == nil || !strings.Contains(task.message, string(payload)) {
		return "", ""
	}
	return task.head, task.spec
}

func (d *doorbell) noteDelivered() {
	select {
	case d.delivered <- struct{}{}:
	default:
	}
}

// close also ends a wait that is under way.
func (d *doorbell) close() {
	d.cancel()
	_ = d.client.Close()
}
