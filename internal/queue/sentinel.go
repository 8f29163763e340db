package queue

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

const sentinelForm = "redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/NAME[/DB][?sentinel_password=PASSWORD]"

// sentinels are the servers that know which Redis is the primary.
type sentinels struct {
	addresses                []string
	name, username, password string
}

// cutSentinels splits a Sentinel URL into its sentinels and a plain URL that has
// the rest. It returns any other URL as it is.
func cutSentinels(redisURL string) (string, *sentinels, error) {
	scheme, rest, found := strings.Cut(redisURL, "+sentinel://")
	if !found {
		return redisURL, nil, nil
	}
	malformed := errors.New("read the Redis URL: write it as " + sentinelForm)
	authority, path, _ := strings.Cut(rest, "/")
	hostsAt := strings.LastIndex(authority, "@") + 1
	s := &sentinels{addresses: strings.Split(authority[hostsAt:], ",")}
	for _, address := range s.addresses {
		if host, _, err := net.SplitHostPort(address); err != nil || host == "" {
			return "", nil, malformed
		}
	}
	u, err := url.Parse(scheme + "://" + authority[:hostsAt] + s.addresses[0] + "/" + path)
	if err != nil {
		return "", nil, malformed
	}
	name, database, _ := strings.Cut(u.Path[1:], "/")
	if name == "" {
		return "", nil, malformed
	}
	s.name = name
	query := u.Query()
	s.username, s.password = query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	u.Path, u.RawQuery = "/"+database, query.Encode()
	return u.String(), s, nil
}

func (s *sentinels) newClient(o *redis.Options) *redis.Client {
	tls := o.TLSConfig.Clone()
	if tls != nil {
		tls.ServerName = "" // each server is checked under its own address
	}
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: s.name, SentinelAddrs: s.addresses, SentinelUsername: s.username, SentinelPassword: s.password,
		Username: o.Username, Password: o.Password, DB: o.DB, TLSConfig: tls, PoolSize: o.PoolSize,
		ContextTimeoutEnabled: o.ContextTimeoutEnabled, DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout,
		Protocol: o.Protocol, MaxRetries: o.MaxRetries, DialerRetries: o.DialerRetries,
	})
	client.AddHook(s)
	return client
}

// sentinelRefusal is the answer of sentinels that name no primary.
type sentinelRefusal string

func (r sentinelRefusal) Error() string { return string(r) }

// DialHook replaces such an answer, which would else pass for the reply to a command.
func (s *sentinels) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := next(ctx, network, address)
		switch {
		case errors.Is(err, redis.Nil):
			err = sentinelRefusal(fmt.Sprintf("no sentinel watches a primary named %q: correct the name in the URL", s.name))
		case redis.IsAuthError(err):
			err = sentinelRefusal("the sentinels refuse the password: give theirs in the URL, as ?sentinel_password=PASSWORD")
		}
		return conn, err
	}
}

func (*sentinels) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*sentinels) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
