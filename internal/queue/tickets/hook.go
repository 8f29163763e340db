package tickets

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// asynqHook sits on asynq's Redis client. It answers two of asynq's scripts in Redis's
// place, and knows them by their keys: the one that dequeues a task, and the one that
// ends it.
type asynqHook struct{ doorbell *doorbell }

func (asynqHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (asynqHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h asynqHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "evalsha" && cmd.Name() != "eval" {
			return next(ctx, cmd)
		}
		if prefix, id, isEnd := endedTask(cmd.Args()); isEnd {
			h.doorbell.receipts.add(prefix, id)
			return nil
		}
		lane, isDequeue := dequeuedLane(cmd.Args())
		if !isDequeue {
			return next(ctx, cmd)
		}
		// asynq always asks for the high lane and then for the normal one. The answer to
		// its first question covers both.
		if lane != h.doorbell.highLane {
			return redis.Nil
		}
		message, err := h.doorbell.nextMessage()
		cmd.(*redis.Cmd).SetVal(message)
		return err
	}
}

// A script's command is its name, the script, the number of keys, the keys, and the arguments.
const keyCountAt, keysAt = 2, 3

// dequeuedLane recognises asynq's script that dequeues a task.
func dequeuedLane(command []any) (lane string, isDequeue bool) {
	if !strings.HasSuffix(stringAt(command, keysAt+1), "}:paused") {
		return "", false
	}
	pending := strings.TrimPrefix(stringAt(command, keysAt), "asynq:{"+queueName(""))
	return strings.CutSuffix(pending, "}:pending")
}

// endedTask recognises asynq's script that ends a task. The prefix is that of its queue's keys.
func endedTask(command []any) (prefix, id string, isEnd bool) {
	const keyCount = 5
	prefix, startsWithActive := strings.CutSuffix(stringAt(command, keysAt), "active")
	if !startsWithActive || command[keyCountAt] != any(keyCount) || stringAt(command, keysAt+keyCount-1) != prefix+"processed" {
		return "", "", false
	}
	return prefix, stringAt(command, keysAt+keyCount), true
}

// stringAt returns item i, or "" if that is absent or no string.
func stringAt(items []any, i int) string {
	if i >= len(items) {
		return ""
	}
	s, _ := items[i].(string)
	return s
}
