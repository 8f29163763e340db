package dispatcher

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// defaultMaxRequests bounds the requests of one tenant that are open at once.
const defaultMaxRequests = 20_000

// S3URLUsage describes the flag for Config.S3URL.
const S3URLUsage = "keep blobs, snapshots, images and output in this bucket, as s3://[KEY:SECRET@]BUCKET[/FOLDER][?endpoint=URL] (default: in JetStream)"

// DisuseFlags declares the flags for Config.Disuse.
func DisuseFlags(flags *pflag.FlagSet, disuse *queue.Disuse) {
	usual := queue.DefaultDisuse()
	flags.DurationVar(&disuse.HibernateAfter, "session-hibernate-after", usual.HibernateAfter, "how long a session that has no ttl_s goes without a caller before it hibernates")
	flags.DurationVar(&disuse.Keep, "session-retention", usual.Keep, "how long such a session stays hibernated before it is deleted")
}

// Config is a dispatcher's settings. All dispatchers of a fleet should have the same.
type Config struct {
	RedisURL, NATSURL string
	AllowUnsafeRedis  bool
	// PublicNATSURL is what callers are told, if they cannot use NATSURL's hosts.
	PublicNATSURL string

	// NATSIssuerSeed, if set, lets tenants subscribe in NATSAccount, for NATSGrant at a time.
	NATSIssuerSeed, NATSAccount string
	NATSGrant                   time.Duration
	// AuditLevel is that of the lines that say who did what.
	AuditLevel slog.Level

	// Tokens work beside those that are stored in Redis.
	Tokens    *auth.Tokens
	Templates map[string]template.Template
	// Tenants has their shares and quotas. See template.TenantOf.
	Tenants map[string]template.Tenant
	// CacheDir keeps images that were built from packages.
	CacheDir string

	// Retention is how long a final job, its output and an unused blob are kept.
	Retention time.Duration
	// StorageMB bounds JetStream's streams together. See bus.Streams for 0.
	StorageMB int64
	// S3URL, if set, names the bucket that takes blobs and output in place of JetStream.
	S3URL        string
	Replicas     int
	MaxBlobMB    int64
	WorkerExpiry time.Duration
	// MaxRequests bounds the requests of one tenant that are open at once.
	MaxRequests int
	// SessionGrace is how long sessions wait for a dead worker to come back.
	SessionGrace time.Duration
	// Disuse applies to the sessions that are made from now on.
	Disuse queue.Disuse
}

// DefaultConfig returns all settings but the addresses, tokens and templates.
func DefaultConfig() Config {
	return Config{
		CacheDir: image.DefaultCacheDir(), Retention: 24 * time.Hour, NATSAccount: bus.GlobalAccount, NATSGrant: 5 * time.Minute,
		MaxBlobMB: 4096, MaxRequests: defaultMaxRequests, WorkerExpiry: queue.DefaultWorkerExpiry, SessionGrace: queue.DefaultSessionGrace,
		Disuse: queue.DefaultDisuse(),
	}
}

func (c *Config) validate() error {
	switch {
	case c.RedisURL == "" || c.NATSURL == "":
		return errors.New("a dispatcher needs Redis and NATS: set SANDQ_REDIS_URL and SANDQ_NATS_URL")
	case c.Retention < time.Second:
		return errors.New("--retention must be at least 1s")
	case c.StorageMB < 0 || c.StorageMB > 1<<40 || c.MaxBlobMB < 1 || c.MaxBlobMB > 1<<40:
		return errors.New("--storage-mb and --max-blob-mb must be sizes above 0")
	case c.Replicas < 0 || c.Replicas > 5:
		return errors.New("--replicas must be from 1 to 5")
	case c.WorkerExpiry < 3*queue.HeartbeatInterval:
		return errors.New("--worker-expiry must be at least 3s, which is three heartbeats")
	case c.NATSGrant < 2*time.Second || c.NATSAccount == "":
		return errors.New("--nats-grant must be at least 2s, and --nats-account a name")
	case c.MaxRequests < 1:
		return errors.New("--max-requests must be 1 or more")
	case min(c.Disuse.HibernateAfter, c.Disuse.Keep) < time.Second:
		return errors.New("--session-hibernate-after and --session-retention must be at least 1s")
	case c.SessionGrace < time.Second:
		return errors.New("--session-grace must be at least 1s")
	}
	_, err := c.bucket()
	return err
}

// bucket returns nil if JetStream is the object store.
func (c *Config) bucket() (*blobs.BucketURL, error) {
	if c.S3URL == "" {
		return nil, nil
	}
	bucket, err := blobs.ParseBucketURL(c.S3URL)
	if err != nil {
		return nil, fmt.Errorf("read --s3-url: %w", err)
	}
	return bucket, nil
}
