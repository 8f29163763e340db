//go:build linux

package slots

import (
	"testing"
	"testing/fstest"
)

func TestSlotsFollowCPUsMemoryAndEveryCgroupAbove(t *testing.T) {
	const gib, v1 = 1 << 30, "5:memory:/pod/app\n4:cpu,cpuacct:/pod/app\n3:cpuset:/other\n0::/pod/app\n"
	for name, c := range map[string]struct {
		own      string
		files    map[string]string
		slots    int
		memoryMB int64
	}{
		"no cgroup":       {"", nil, 16, 36864},
		"v2, no limit":    {"0::/a\n", map[string]string{"a/cpu.max": "max 100000\n", "a/memory.max": "max\n"}, 16, 36864},
		"v2, a parent's":  {"0::/a/b\n", map[string]string{"a/cpu.max": "350000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 3, 36864},
		"v2, a container": {"0::/\n", map[string]string{"cpu.max": "50000 100000\n", "memory.max": "10737418240\n"}, 1, 9216},
		"little memory":   {"0::/a\n", map[string]string{"a/memory.max": "2147483648\n"}, 3, 1843},
		"v1, no limit": {v1, map[string]string{
			"cpu/pod/app/cpu.cfs_quota_us": "-1\n", "cpu/pod/app/cpu.cfs_period_us": "100000\n", "memory/pod/app/memory.limit_in_bytes": "9223372036854771712\n",
		}, 16, 36864},
		"v1, a container": {v1, map[string]string{
			"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n", "memory/memory.limit_in_bytes": "10737418240\n",
		}, 4, 9216},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.own)}}
		for file, text := range c.files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if slots, memoryMB := size(root, 16, 40*gib); slots != c.slots || memoryMB != c.memoryMB {
			t.Errorf("%s: got %d slots and %d MiB, want %d and %d", name, slots, memoryMB, c.slots, c.memoryMB)
		}
	}
}
