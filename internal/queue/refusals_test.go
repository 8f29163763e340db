//go:build linux

package queue_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

// serverError is a reply that is an error.
type serverError string

func (e serverError) Error() string { return string(e) }
func (serverError) RedisError()     {}

// redis62 words the refusal of a command in a script as Redis 6.2 does.
type redis62 struct{ *wire }

func (redis62) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if _, refused := errors.AsType[redis.Error](err); refused {
			if cause, place, inScript := strings.Cut(err.Error(), " script: "); inScript && !strings.HasPrefix(cause, "ERR ") {
				hash, _, _ := strings.Cut(place, ",")
				return serverError("ERR Error running script (call to f_" + hash + "): @user_script:31: @user_script: 31: -" + cause + " ")
			}
		}
		return err
	}
}

func TestResultOutlastsARedisThatRefusesWritesForAWhile(t *testing.T) {
	for wording, hook := range map[string]redis.Hook{"as this Redis words it": nil, "as Redis 6.2 words it": redis62{}} {
		t.Run(wording, func(t *testing.T) {
			r := connect(t, "appendonly no")
			if hook != nil {
				r.AddHook(hook)
			}
			r.worker("w", 1)
			ref := r.submit("a:1")
			hold := r.start("w")
			finish := func() error { return errorOf(r.Holds.Finish(ctx, hold, api.StatusSucceeded, queue.Result{})) }
			do := func(args ...any) { r.must(r.redis.Do(ctx, args...).Err()) }

			do("CONFIG", "SET", "maxmemory", 1)
			r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:2"))), queue.ErrFull)
			do("CONFIG", "SET", "maxmemory", 0)

			// A folder in the place of the dump makes a save fail, as a full disk does.
			r.must(os.MkdirAll(filepath.Join(r.server.Dir, "dump.rdb", "x"), 0o700))
			do("CONFIG", "SET", "save", "3600 1")
			do("BGSAVE")
			testenv.Eventually(t, "the save fails", func() bool {
				return r.redis.InfoMap(ctx, "persistence").Item("Persistence", "rdb_last_bgsave_status") == "err"
			})
			r.fails(finish(), queue.ErrFull)
			do("CONFIG", "SET", "save", "")

			do("REPLICAOF", "127.0.0.1", r.server.Port)
			r.fails(finish(), queue.ErrUnavailable)
			do("REPLICAOF", "NO", "ONE")

			r.must(finish())
			r.expect(ref, api.StatusSucceeded, 1)
		})
	}
}
