//go:build linux

package worker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/worker/slots"
)

// Config is a worker's settings. DefaultConfig gives the rest for Redis and NATS.
type Config struct {
	RedisURL, NATSURL string
	AllowUnsafeRedis  bool

	// Dir holds the worker's id, its cache and its scratch disks.
	Dir string
	// ID replaces the one that is generated and kept in Dir.
	ID string
	// Group, if empty, is the back end's default.
	Group string

	Backend             string
	Socket, Snapshotter string
	// Guest is the path of sandq-guest, if that is not beside this program.
	Guest string

	// A job takes one slot for each of its CPUs, and its memory limit from what sessions leave of MemoryMB.
	Slots    int
	MemoryMB int64
	// PoolCap bounds sandboxes of all kinds. With 0 it follows Slots and MemoryMB.
	PoolCap         int
	PoolIdleTimeout time.Duration
	BlobCacheMB     int64
	// ImageCacheMB is the disk that images may take before unused ones are evicted. With 0
	// it is half of what they and the free disk come to at start-up.
	ImageCacheMB int64
	// With less free disk than MinFreeDiskMB, the worker asks for no new jobs to be accepted.
	MinFreeDiskMB int64
	DrainTimeout  time.Duration

	// The worker takes no new session once it has MaxSessions. They may use
	// SessionMemoryMB together, which with 0 is half of MemoryMB.
	MaxSessions     int
	SessionMemoryMB int64
	SessionsOnStop  string
	// CheckpointInterval is how soon after a change a session's files are saved.
	CheckpointInterval time.Duration
}

// What a stopping worker does with its sessions.
const (
	// KeepSessions saves them, and leaves them running for its next process.
	KeepSessions = "keep"
	// EndSessions hibernates them as soon as their running jobs are done.
	EndSessions = "end"
	// DrainSessions serves them until they end or the drain timeout has passed, and then hibernates them.
	DrainSessions = "drain"
)

// DefaultDir is a worker's folder unless it is given another.
const DefaultDir = "/var/lib/sandq/worker"

// DefaultConfig returns the settings that suit this machine.
func DefaultConfig() Config {
	slotCount, memoryMB := slots.MachineSize()
	return Config{
		Dir: DefaultDir, Backend: BackendContainerd,
		Socket: runner.DefaultSocket, Snapshotter: runner.DefaultSnapshotter,
		Slots: slotCount, MemoryMB: memoryMB,
		PoolIdleTimeout: 5 * time.Minute, BlobCacheMB: 4096, MinFreeDiskMB: 256, DrainTimeout: time.Minute,
		MaxSessions: 256, SessionsOnStop: KeepSessions, CheckpointInterval: 10 * time.Second,
	}
}

func (c *Config) validate() error {
	if c.Backend == BackendProcess {
		c.Group = cmp.Or(c.Group, template.ProcessGroup)
	}
	c.Group = cmp.Or(c.Group, template.DefaultGroup)
	// Each busy tenant needs sandboxes of its own, however few the slots.
	c.PoolCap = cmp.Or(c.PoolCap, 4*c.Slots+int(min(max(c.MemoryMB/64, 16), 128)))
	c.SessionMemoryMB = cmp.Or(c.SessionMemoryMB, max(c.MemoryMB/2, 1))
	switch {
	case c.RedisURL == "" || c.NATSURL == "":
		return errors.New("a worker needs Redis and NATS: set SANDQ_REDIS_URL and SANDQ_NATS_URL")
	case c.ID != "" && !api.ValidID(c.ID):
		return fmt.Errorf("--id is %q, but must be %s", c.ID, api.IDRule)
	case !api.ValidID(c.Group):
		return fmt.Errorf("--group is %q, but must be %s", c.Group, api.IDRule)
	case c.Slots < 1 || c.MemoryMB < 1:
		return errors.New("--slots and --memory-mb must be at least 1")
	case c.PoolCap < c.Slots:
		return fmt.Errorf("--pool-cap is %d, but must be at least --slots, which is %d", c.PoolCap, c.Slots)
	case c.ImageCacheMB < 0 || c.ImageCacheMB > 1<<40:
		return fmt.Errorf("--image-cache-mb is %d, but must be from 0 to %d", c.ImageCacheMB, int64(1<<40))
	case c.PoolIdleTimeout <= 0 || c.BlobCacheMB < 0 || c.MinFreeDiskMB < 0 || c.DrainTimeout < 0:
		return errors.New("no size or time may be negative, and --pool-idle-timeout must be above 0")
	case c.MaxSessions < 0 || c.SessionMemoryMB < 0 || c.SessionMemoryMB > 1<<40:
		return errors.New("--max-sessions and --session-memory-mb must be 0 or more")
	case c.CheckpointInterval < 100*time.Millisecond:
		return errors.New("--checkpoint-interval must be at least 100ms")
	case c.SessionsOnStop != DrainSessions && c.SessionsOnStop != EndSessions && c.SessionsOnStop != KeepSessions:
		return fmt.Errorf("--sessions-on-stop is %q, but must be keep, end or drain", c.SessionsOnStop)
	}
	return c.validateMachine()
}

func (c *Config) validateMachine() (err error) {
	if err := c.validateBackend(); err != nil {
		return err
	}
	if c.Guest == "" {
		c.Guest, err = machine.FindGuest()
	}
	return err
}

// identify locks the worker's folder and settles its id. Two workers with one
// folder would destroy each other's sandboxes.
func (c *Config) identify() (*os.File, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.TryLock(filepath.Join(c.Dir, "lock"))
	if err != nil {
		return nil, fmt.Errorf("%w: give each worker its own --dir", err)
	}
	if c.ID == "" {
		if c.ID, err = hostfs.Remember(filepath.Join(c.Dir, "id"), freshID()); err == nil && !api.ValidID(c.ID) {
			err = fmt.Errorf("the file id in %s is damaged: remove it", c.Dir)
		}
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func freshID() string {
	host, _ := os.Hostname()
	if host, _, _ = strings.Cut(host, "."); !api.ValidID(host) {
		host = "worker"
	}
	return fmt.Sprintf("%.40s-%.8s", host, api.NewID())
}
