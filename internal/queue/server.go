package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/version"
)

// UnsafeError lists the settings under which Redis can forget what it confirmed.
type UnsafeError struct{ Faults []string }

func (e *UnsafeError) Error() string {
	return "this Redis can forget accepted jobs and claims, so a job could vanish or start twice: " +
		strings.Join(e.Faults, "; ") + ". Correct that, or accept the risk with --allow-unsafe-redis"
}

// oldestRedis is the first version with SMISMEMBER and counted pops, which the scripts use.
const oldestRedis = "6.2"

// Server tells of Redis itself.
type Server struct {
	client       connection
	usesSentinel bool
}

func (s *Server) checkVersion(ctx context.Context) error {
	info, err := redisOf(s.client).InfoMap(ctx, "server").Result()
	err = classify(err)
	if Temporary(err) {
		return err
	}
	// A user who may not ask gets no version, and a wrong password shows in the next call.
	if found := info["Server"]["redis_version"]; version.Before(found, oldestRedis) {
		return fmt.Errorf("this Redis has version %s, and sandq needs %s or later; upgrade Redis", found, oldestRedis)
	}
	return nil
}

// CheckSettings returns an *UnsafeError unless Redis is set up as the promises need.
func (s *Server) CheckSettings(ctx context.Context) error {
	var faults []string
	if s.usesSentinel {
		faults = append(faults, "use one primary instead of Sentinel, whose failover drops the writes that a replica lacks")
	}
	for _, setting := range [][2]string{
		{"appendonly", "yes"}, {"appendfsync", "always"}, {"no-appendfsync-on-rewrite", "no"}, {"maxmemory-policy", "noeviction"},
	} {
		name, want := setting[0], setting[1]
		values, err := redisOf(s.client).ConfigGet(ctx, name).Result()
		err = classify(err)
		if Temporary(err) {
			return err
		}
		if err != nil {
			return &UnsafeError{Faults: []string{fmt.Sprintf("its settings cannot be read, so allow CONFIG GET (%v)", err)}}
		}
		if values[name] != want {
			faults = append(faults, fmt.Sprintf("set %q instead of %q", name+" "+want, values[name]))
		}
	}
	if faults != nil {
		return &UnsafeError{Faults: faults}
	}
	return nil
}

// Memory returns the bytes that Redis uses, and those that it may use: its
// maxmemory, or else all of its machine's.
func (s *Server) Memory(ctx context.Context) (used, limit int64, err error) {
	info, err := redisOf(s.client).InfoMap(ctx, "memory").Result()
	if err != nil {
		return 0, 0, classify(err)
	}
	memory := info["Memory"]
	return integer(memory["used_memory"]), cmp.Or(integer(memory["maxmemory"]), integer(memory["total_system_memory"])), nil
}

func (s *Server) checkFormat(ctx context.Context) error {
	stored, err := redisOf(s.client).Get(ctx, keys.Format).Int()
	if errors.Is(err, redis.Nil) || err == nil && stored >= 1 && stored < LedgerVersion {
		return classify(redisOf(s.client).Set(ctx, keys.Format, LedgerVersion, 0).Err())
	}
	if err != nil {
		return classify(err)
	}
	return codec.CheckVersion("the ledger", stored, LedgerVersion)
}

// ReplicationID names the history of writes that Redis has. It changes with a restart
// or a failover, either of which can drop writes if Redis is unsafe.
func (s *Server) ReplicationID(ctx context.Context) (string, error) {
	info, err := redisOf(s.client).InfoMap(ctx, "replication").Result()
	return info["Replication"]["master_replid"], classify(err)
}
