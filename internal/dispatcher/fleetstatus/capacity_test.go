package fleetstatus

import (
	"testing"

	"github.com/sandq/sandq/internal/queue"
)

func TestOnlyTheTenantAboveItsShareOfTheStoreIsRefused(t *testing.T) {
	var c Capacity
	c.SetRedis(0, 0, nil, queue.Levels{Limit: 1000, Used: 900, Stored: map[string]int64{"heavy": 850, "light": 50}})
	if heavy, light := c.AdmitOutput("heavy", 0), c.AdmitOutput("light", 0); heavy == nil || light != nil {
		t.Errorf("the heavy tenant got %v, and the light one %v", heavy, light)
	}
}

func TestRedisKeepsSpaceForAcceptedJobsAndOtherTenants(t *testing.T) {
	var c Capacity
	const free = 1000
	c.SetRedis(7000-resultBytes-free, 10_000, map[string]queue.Load{"default": {Queued: 1}}, queue.Levels{Records: map[string]int64{}})
	for _, step := range []struct {
		tenant  string
		bytes   int
		refused bool
	}{{"heavy", 801, true}, {"heavy", 800, false}, {"heavy", 1, true}, {"light", 161, true}, {"light", 160, false}} {
		if err := c.AdmitRecord(step.tenant, "", step.bytes); (err != nil) != step.refused {
			t.Errorf("%+v: got %v", step, err)
		}
	}
}

func TestAGroupIsRefusedOnlyWhenAllItsWorkersAreShortOfDisk(t *testing.T) {
	var c Capacity
	c.SetRedis(0, 0, map[string]queue.Load{"all": {Slots: 4, LowDiskSlots: 4}, "some": {Slots: 4, LowDiskSlots: 2}, "unserved": {Queued: 1}}, queue.Levels{})
	for group, refused := range map[string]bool{"all": true, "some": false, "unserved": false, "unknown": false} {
		if err := c.AdmitRecord("team", group, 1); (err != nil) != refused {
			t.Errorf("group %s got %v", group, err)
		}
	}
}
