package queue

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/sandq/sandq/internal/tlsfiles"
)

const callTimeout = 5 * time.Second

// go-redis would print the same errors that it returns.
func init() { logging.Disable() }

// connection holds a *redis.Client, which redisOf returns. No type that this package exports may lead to a type of
// go-redis, through a field or a method. Go would compile 3,000 of its wrappers again in each package that uses ours.
type connection any

func redisOf(c connection) *redis.Client { return c.(*redis.Client) }

// connector makes clients for the Redis of one URL.
type connector struct {
	options redis.Options
	// sentinels is nil unless they say where the primary is.
	sentinels *sentinels
}

func newConnector(redisURL string) (*connector, error) {
	redisURL, sentinels, err := cutSentinels(redisURL)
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
	options.DialTimeout = 2 * time.Second
	options.ReadTimeout = callTimeout
	options.WriteTimeout = callTimeout
	options.MaxRetries = 1
	options.DialerRetries = 1
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &connector{options: *options, sentinels: sentinels}, nil
}

func (c *connector) newClient(connections int) *redis.Client {
	options := c.options
	options.PoolSize = connections
	if c.sentinels != nil {
		return c.sentinels.newClient(&options)
	}
	return redis.NewClient(&options)
}

// parseURL is redis.ParseURL for a URL that may also name TLS files.
func parseURL(redisURL string) (*redis.Options, error) {
	redisURL, secure, err := tlsfiles.CutURL(redisURL)
	if err != nil {
		return nil, err
	}
	options, err := redis.ParseURL(redisURL)
	if err != nil || secure == nil {
		return options, err
	}
	if options.TLSConfig == nil {
		return nil, errors.New("it names TLS files, so it must start with rediss://")
	}
	options.TLSConfig.RootCAs, options.TLSConfig.GetClientCertificate = secure.RootCAs, secure.GetClientCertificate
	return options, nil
}
