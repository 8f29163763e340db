package queue

import "github.com/redis/go-redis/v9"

// AddHook lets a test stand between the ledger and Redis.
func (l *Ledger) AddHook(hook redis.Hook) {
	redisOf(l.client).AddHook(hook)
	redisOf(l.heartbeatClient).AddHook(hook)
}

// LoadScript lets a test name a script by its file.
var LoadScript = loadScript
