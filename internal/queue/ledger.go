// Package queue owns the ledger, which is the record of every job in Redis. With the
// packages below it, it is the only importer of go-redis.
//
// Every change is one Lua script that is safe to repeat, so after an unclear
// reply a caller makes the same call again. docs/architecture.md has the states.
package queue

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// FormatVersion is the version of all that the ledger stores.
const FormatVersion = 1

const callTimeout = 5 * time.Second

// ErrUnavailable marks a call that got no clear reply. It may have taken effect.
var ErrUnavailable = errors.New("redis is unavailable")

// go-redis would print the same errors that it returns.
func init() { logging.Disable() }

// Ledger is a connection to the ledger. It is safe for concurrent use.
type Ledger struct {
	options redis.Options
	// sentinels is nil unless they say where the primary is.
	sentinels *sentinels
	client    *redis.Client
	// beats is for heartbeats alone, which must never wait for a connection.
	beats *redis.Client
}

// Open connects, and checks that Redis is new enough and that this release can read what is stored.
func Open(ctx context.Context, redisURL string) (*Ledger, error) {
	redisURL, watchers, err := cutSentinels(redisURL)
	if err != nil {
		return nil, err
	}
	options, err := parseURL(redisURL)
	if err != nil {
		if withSecret, ok := errors.AsType[*url.Error](err); ok {
			err = withSecret.Err
		}
		return nil, fmt.Errorf("read the Redis URL: %w; write it as redis://[USER:PASSWORD@]HOST:PORT[/DB]", err)
	}
	options.ContextTimeoutEnabled = true
	options.Protocol = 2 // with 3, go-redis makes system calls to look for pushes around every command
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = 2*time.Second, callTimeout, callTimeout
	options.MaxRetries, options.DialerRetries = 1, 1
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	l := &Ledger{options: *options, sentinels: watchers}
	l.client, l.beats = l.newClient(64), l.newClient(2)
	if err = l.checkVersion(ctx); err == nil {
		err = l.checkFormat(ctx)
	}
	if err != nil {
		l.Close()
		if refusal, ok := errors.AsType[sentinelRefusal](err); ok {
			err = refusal // no wait will mend it
		}
		return nil, fmt.Errorf("open the ledger at %s: %w", options.Addr, err)
	}
	return l, nil
}

func (l *Ledger) newClient(connections int) *redis.Client {
	options := l.options
	options.PoolSize = connections
	if l.sentinels != nil {
		return l.sentinels.newClient(&options)
	}
	return redis.NewClient(&options)
}

func (l *Ledger) checkFormat(ctx context.Context) error {
	stored, err := l.client.Get(ctx, keys.Format).Int()
	if errors.Is(err, redis.Nil) {
		return classify(l.client.SetNX(ctx, keys.Format, FormatVersion, 0).Err())
	}
	if err != nil {
		return classify(err)
	}
	return codec.CheckVersion("the ledger", stored, FormatVersion)
}

// Ping reports whether Redis answers.
func (l *Ledger) Ping(ctx context.Context) error { return classify(l.client.Ping(ctx).Err()) }

// Close disconnects.
func (l *Ledger) Close() {
	_ = l.client.Close()
	_ = l.beats.Close()
}

// newerInScript matches a script's refusal of a record that a later release wrote.
var newerInScript = regexp.MustCompile(`(job|session) \S+ has format version (\d+)`)

// scriptWrapper matches what Redis 6.2 puts before the refusal of a command in a script.
var scriptWrapper = regexp.MustCompile(`^ERR Error running script .*?@user_script: ?\d+: -`)

// refusedWith reports whether the server's error starts with any of these words.
func refusedWith(refusal redis.Error, words ...string) bool {
	text := strings.TrimPrefix(scriptWrapper.ReplaceAllString(refusal.Error(), ""), "ERR ")
	return slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(text, word) })
}

// classify marks every error that a later try may not meet as ErrUnavailable or ErrFull.
func classify(err error) error {
	if err == nil || errors.Is(err, redis.Nil) {
		return err
	}
	refusal, fromServer := errors.AsType[redis.Error](err)
	if fromServer && refusedWith(refusal, "OOM ", "MISCONF") {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	if !fromServer || refusedWith(refusal, "LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS", "max number of clients") {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if found := newerInScript.FindStringSubmatch(err.Error()); found != nil {
		return &codec.VersionError{What: "a " + found[1], Got: int(integer(found[2])), Newest: FormatVersion}
	}
	return err
}

// Passing reports whether a call that failed with err is worth making again.
func Passing(err error) bool { return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrFull) }
