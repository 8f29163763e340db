//go:build linux

package queue_test

import (
	"context"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// clockKey holds the time that scripts see, in microseconds.
const clockKey = "test:clock"

// wire is the connection to Redis as a test wants it. The scripts that pass it
// read the test's clock, and may take smaller steps, arrive twice or not at all.
type wire struct {
	step  int
	twice bool
	// cutIn is the number of the script from now that is the first to be lost.
	cutIn atomic.Int64
	// altered maps the hash of each script to that of its altered form.
	altered sync.Map
}

func (w *wire) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *wire) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (w *wire) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		switch args := cmd.Args(); cmd.Name() {
		case "evalsha":
			if w.cutIn.Add(-1) == 0 {
				return io.ErrUnexpectedEOF
			}
			if hash, known := w.altered.Load(args[1]); known {
				args[1] = hash
			}
		case "eval":
			source := args[1].(string)
			altered := replace(source, "TIME'", "call('TIME')", "{0, call('GET', '"+clockKey+"')}")
			if w.step != 0 {
				altered = replace(altered, "STEP", "local STEP = 200", "local STEP = "+strconv.Itoa(w.step))
			}
			w.altered.Store(redis.NewScript(source).Hash(), redis.NewScript(altered).Hash())
			args[1] = altered
		default:
			return next(ctx, cmd)
		}
		if w.twice {
			_ = next(ctx, redis.NewCmd(ctx, cmd.Args()...))
		}
		return next(ctx, cmd)
	}
}

// replace changes a declaration, which a script has only if it has the word.
func replace(source, word, old, with string) string {
	if strings.Contains(source, word) && !strings.Contains(source, old) {
		panic("the scripts no longer have " + old)
	}
	return strings.Replace(source, old, with, 1)
}
