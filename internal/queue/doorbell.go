package queue

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// bellWait stays far below asynq's lease of 30 s, whose clock starts before the wait.
	bellWait = 5 * time.Second
	// errorPause keeps asynq from spinning while Redis is away.
	errorPause = 200 * time.Millisecond
	// maxHighStreak is how many high tickets in a row a worker takes while others wait.
	maxHighStreak = 8
)

// doorbell turns asynq's polling into waiting. It is a hook on asynq's client
// that holds back the dequeue script until the worker has room and a lane's bell
// has rung, and then lets it through for that lane only.
//
// asynq dequeues from one goroutine, always asking for high and then for normal.
type doorbell struct {
	client       *redis.Client
	high, normal string
	consumer     Consumer
	ctx          context.Context
	stop         context.CancelFunc
	// handed gets a value when the consumer has the ticket that was dequeued last.
	handed chan struct{}

	rung       string
	inTransit  bool
	highStreak int
}

func newDoorbell(client *redis.Client, high, normal string, consumer Consumer) *doorbell {
	d := &doorbell{client: client, high: high, normal: normal, consumer: consumer, handed: make(chan struct{}, 1)}
	d.ctx, d.stop = context.WithCancel(context.Background())
	return d
}

func (d *doorbell) DialHook(next redis.DialHook) redis.DialHook { return next }

func (d *doorbell) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d *doorbell) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		lane, isDequeue := dequeuedLane(cmd)
		if !isDequeue {
			return next(ctx, cmd)
		}
		if lane == d.high && d.rung == "" {
			d.rung = d.await()
		}
		if lane != d.rung {
			return redis.Nil
		}
		err := next(ctx, cmd)
		if !redis.HasErrorPrefix(err, "NOSCRIPT") { // else the script follows in full
			d.rung, d.inTransit = "", err == nil
		}
		return err
	}
}

// dequeuedLane recognises asynq's dequeue script by its keys.
func dequeuedLane(cmd redis.Cmder) (string, bool) {
	args := cmd.Args()
	if name := cmd.Name(); name != "evalsha" && name != "eval" || !strings.HasSuffix(text(args, 4), "}:paused") {
		return "", false
	}
	return strings.CutSuffix(strings.TrimPrefix(text(args, 3), "asynq:{"+queueName("")), "}:pending")
}

// await returns the lane whose bell rang, or "" after a while.
func (d *doorbell) await() string {
	ctx, cancel := context.WithTimeout(d.ctx, bellWait)
	defer cancel()
	if d.inTransit {
		select {
		case <-d.handed:
		case <-ctx.Done():
		}
		d.inTransit = false
	}
	if d.consumer.AwaitRoom(ctx) != nil || d.ctx.Err() != nil {
		return ""
	}
	const prefix = "sandq:bell:"
	first, second := d.high, d.normal
	if d.highStreak >= maxHighStreak {
		first, second = second, first
	}
	popped, err := d.client.BLPop(d.ctx, bellWait, prefix+first, prefix+second).Result()
	if err != nil {
		d.highStreak = 0
		if !errors.Is(err, redis.Nil) {
			select {
			case <-d.ctx.Done():
			case <-time.After(errorPause):
			}
		}
		return ""
	}
	lane := strings.TrimPrefix(popped[0], prefix)
	if d.highStreak++; lane != d.high || first != d.high {
		d.highStreak = 0
	}
	return lane
}

func (d *doorbell) delivered() {
	select {
	case d.handed <- struct{}{}:
	default:
	}
}

// close also ends a wait that is under way.
func (d *doorbell) close() {
	d.stop()
	_ = d.client.Close()
}
