package queue

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// text returns item i of a reply, or "" if that is absent or nil.
func text(reply []any, i int) string {
	if i >= len(reply) {
		return ""
	}
	s, _ := reply[i].(string)
	return s
}

// texts returns a reply that is a list of strings.
func texts(reply any) []string {
	items, _ := reply.([]any)
	list := make([]string, len(items))
	for i := range items {
		list[i] = text(items, i)
	}
	return list
}

// integer reads a number that Redis wrote, or 0 for one that is absent.
func integer(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}

// newest reads a page of a sorted set, from its end.
func newest(ctx context.Context, client connection, key string, cursor int64, limit int) (members []string, next int64, err error) {
	before := "+inf"
	if cursor != 0 {
		before = "(" + strconv.FormatInt(cursor, 10)
	}
	page, err := redisOf(client).ZRevRangeByScoreWithScores(ctx, key, &redis.ZRangeBy{Max: before, Min: "-inf", Count: int64(limit) + 1}).Result()
	if len(page) > limit {
		page, next = page[:limit], int64(page[limit-1].Score)
	}
	for _, entry := range page {
		members = append(members, entry.Member.(string))
	}
	return members, next, classify(err)
}

// integers reads a hash of numbers.
func integers(fields map[string]string) map[string]int64 {
	numbers := make(map[string]int64, len(fields))
	for field, value := range fields {
		numbers[field] = integer(value)
	}
	return numbers
}

// listOf returns strings as the arguments of a command or script.
func listOf(items []string) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}
