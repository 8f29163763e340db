package queue

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/codec"
)

// ErrNotFound means that the ledger has no such thing.
var ErrNotFound = errors.New("not in the ledger")

// ErrInUse means that something cannot be deleted, because work that is not over needs it.
var ErrInUse = errors.New("it is in use")

// ErrUnavailable marks a call that got no clear reply. It may have taken effect.
var ErrUnavailable = errors.New("redis is unavailable")

// ErrFull means that Redis has no room for a write.
var ErrFull = errors.New("redis is full")

// Temporary reports whether a call that failed with err is worth making again.
func Temporary(err error) bool { return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrFull) }

// The quotas that the ledger enforces, by their names in the config file.
const (
	QuotaQueued   = "max_queued"
	QuotaSessions = "max_sessions"
	QuotaStored   = "max_stored_mb"
)

// QuotaError means that a tenant has as much as its quota allows.
type QuotaError struct {
	Quota string
	Limit int64
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("the tenant is at its %s of %d", e.Quota, e.Limit)
}

// quotaRefusal reads the reply {"quota", name, limit}, and is nil for any other.
func quotaRefusal(reply []any) error {
	if text(reply, 0) != "quota" {
		return nil
	}
	return &QuotaError{Quota: text(reply, 1), Limit: integer(text(reply, 2))}
}

// refusals has the errors for the words with which scripts refuse.
var refusals = map[string]error{
	"unknown": ErrNotFound, "conflict": ErrConflict, "expired": ErrExpired, "closed": ErrClosed, "round": ErrRound,
	"key": ErrKeyTaken, "full": ErrSessionsFull, "unserved": ErrUnserved, "busy": ErrSessionBusy, "over": ErrSessionOver,
	"session share": ErrSessionShare, "in use": ErrInUse,
}

// refusal returns the error that the first word of a reply stands for, if any.
func refusal(reply []any) error {
	switch text(reply, 0) {
	case "missing":
		return &MissingBlobError{Digest: text(reply, len(reply)-1)}
	case "evicting":
		return &EvictingError{Session: ParseRef(text(reply, 1)), Worker: text(reply, 2)}
	case "restore":
		return &RestoreError{Checkpoint: text(reply, 1), Session: text(reply, 2)}
	}
	return cmp.Or(refusals[text(reply, 0)], quotaRefusal(reply))
}

// notFound replaces the error for a reply of nil.
func notFound(err error) error {
	if errors.Is(err, redis.Nil) {
		return ErrNotFound
	}
	return err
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
