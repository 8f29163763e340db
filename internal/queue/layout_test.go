//go:build linux

package queue_test

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

const normalQueue = "sandq." + group + ".normal"

// layout returns asynq's keys with their types and content, without what differs
// from run to run.
func (r *rig) layout() map[string]string {
	// Only asynq's statistics and its list of servers read these.
	ignored := regexp.MustCompile(`^asynq:(servers|workers)|:processed`)
	keys := map[string]string{}
	for _, key := range slices.DeleteFunc(r.redis.Keys(ctx, "asynq:*").Val(), ignored.MatchString) {
		var content any
		kind := r.redis.Type(ctx, key).Val()
		switch kind {
		case "list":
			content = r.redis.LRange(ctx, key, 0, -1).Val()
		case "set":
			content = r.redis.SIsMember(ctx, key, normalQueue).Val()
		case "zset":
			lease := r.redis.ZRangeWithScores(ctx, key, 0, -1).Val()[0]
			content = fmt.Sprint(lease.Member, " for ", time.Until(time.Unix(int64(lease.Score), 0)).Round(30*time.Second))
		case "hash":
			fields := r.redis.HGetAll(ctx, key).Val()
			delete(fields, "job") // only our dequeue reads it
			if fields["state"] != "pending" {
				delete(fields, "pending_since") // asynq deletes it, and reads it only of a pending task
			}
			content = []any{slices.Sorted(maps.Keys(fields)), fields["state"], len(fields["pending_since"]), fmt.Sprintf("%q", fields["msg"])}
		}
		keys[key] = fmt.Sprint(kind, " ", content)
	}
	return keys
}

// holder is a consumer that keeps its one ticket's task active until it is told to return.
type holder struct{ got, done chan struct{} }

func newHolder() holder { return holder{got: make(chan struct{}), done: make(chan struct{})} }

func (holder) AwaitRoom(context.Context) int { return 1 }

func (h holder) Accept(queue.Ticket) {
	close(h.got)
	<-h.done
}

// The scripts enqueue, dequeue and end tasks in asynq's place. This does each step
// with them and with asynq alone, on two servers, and compares what is stored.
func TestScriptsKeepToAsynqsLayout(t *testing.T) {
	ours, theirs := connect(t, "appendonly no"), connect(t, "appendonly no")
	ours.worker("w", 1)
	ours.submit("a:1")
	tasks, err := asynq.NewInspectorFromRedisClient(ours.redis).ListPendingTasks(normalQueue)
	if err != nil || len(tasks) != 1 {
		t.Fatalf("asynq finds %d tasks (%v), want the one ticket", len(tasks), err)
	}
	id := strconv.FormatInt(ours.tickets()[0].Number, 10)
	compare := func(step string, keys int) {
		t.Helper()
		got, want := ours.layout(), theirs.layout()
		if !maps.Equal(got, want) || len(want) != keys {
			t.Fatalf("after %s, our scripts leave\n%v\nand asynq leaves\n%v\nwhich should be the same %d keys", step, got, want, keys)
		}
	}
	theirs.must(errorOf(asynq.NewClientFromRedisClient(theirs.redis).Enqueue(asynq.NewTask("sandq:ticket", tasks[0].Payload),
		asynq.Queue(normalQueue), asynq.TaskID(id), asynq.MaxRetry(25), asynq.Timeout(time.Minute))))
	compare("an enqueue", 3)

	ourHolder, theirHolder := newHolder(), newHolder()
	intake, err := ours.Tickets.StartIntake(group, ourHolder, testenv.Logger(t))
	ours.must(err)
	defer intake.Stop()
	server := asynq.NewServerFromRedisClient(theirs.redis, asynq.Config{Queues: map[string]int{normalQueue: 1}, LogLevel: asynq.FatalLevel})
	theirs.must(server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		theirHolder.Accept(queue.Ticket{})
		return nil
	})))
	defer server.Shutdown()
	func() {
		for _, h := range []holder{ourHolder, theirHolder} {
			defer close(h.done)
			select {
			case <-h.got:
			case <-time.After(time.Minute):
				t.Fatal("a task was not delivered")
			}
		}
		compare("a dequeue", 4)
	}()

	for _, r := range []*rig{ours, theirs} {
		testenv.Eventually(t, "the task is done", func() bool { return len(r.redis.Keys(ctx, "asynq:*:t:*").Val()) == 0 })
	}
	compare("the task's end", 1)
	// asynq's own scripts ran on our server only if the hooks did not know them by their keys.
	ours.same("the tokens left on the doorbell", ours.redis.LLen(ctx, "sandq:bell:"+strings.TrimPrefix(normalQueue, "sandq.")).Val(), 0)
	ours.same("asynq's counts of tasks that it ended", ours.redis.Keys(ctx, "asynq:*:processed*").Val(), []string{})
	theirs.same("whether asynq keeps such counts", len(theirs.redis.Keys(ctx, "asynq:*:processed*").Val()) > 0, true)
}
