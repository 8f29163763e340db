//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// field returns the number in the line "name: number ..." of a text.
func field(text, name string) (float64, error) {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(line, name+":"); found {
			value, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, fmt.Errorf("there is no %s", name)
}

// peakMB returns the most memory that a live process has had resident, in millions of bytes.
func peakMB(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	kib, err := field(string(status), "VmHWM")
	return kib * 1024 / 1e6, err
}

// redisInfo returns the sum of some fields of Redis's INFO.
func (s *stack) redisInfo(ctx context.Context, names ...string) (sum float64, err error) {
	c := redis.NewClient(&redis.Options{Addr: s.redis.Addr(), Password: s.redis.Password})
	defer c.Close()
	info, err := c.Info(ctx).Result()
	for i := 0; i < len(names) && err == nil; i++ {
		var value float64
		value, err = field(info, names[i])
		sum += value
	}
	return sum, err
}
