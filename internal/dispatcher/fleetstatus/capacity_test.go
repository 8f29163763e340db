package fleetstatus

import (
	"testing"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
)

func TestUploadsAndJobsLeaveATenthOfTheBlobStream(t *testing.T) {
	var c Capacity
	c.SetStreams(bus.Level{}, bus.Level{Used: 500, Limit: 1000})
	if c.AdmitBlob(401) == nil || c.AdmitBlob(400) != nil || c.AdmitBlob(1) == nil || c.Admit("", 1) != nil {
		t.Errorf("the uploads left %+v", c.blobs)
	}
	c.SetStreams(bus.Level{}, bus.Level{Used: 901, Limit: 1000})
	if c.Admit("", 1) == nil {
		t.Error("a job was admitted above the limit")
	}
}

func TestRedisKeepsSpaceForTheResultsOfAcceptedJobs(t *testing.T) {
	var c Capacity
	c.SetRedis(5000, 10_000, map[string]queue.Load{"default": {Queued: 1}})
	const left = 7000 - 5000 - resultBytes
	if c.Admit("", left+1) == nil || c.Admit("", left) != nil || c.Admit("", 1) == nil {
		t.Errorf("the jobs left %d bytes in use", c.redisUsed)
	}
}

func TestAGroupIsRefusedOnlyWhenAllItsWorkersAreShortOfDisk(t *testing.T) {
	var c Capacity
	c.SetRedis(0, 0, map[string]queue.Load{"all": {Slots: 4, LowDiskSlots: 4}, "some": {Slots: 4, LowDiskSlots: 2}, "unserved": {Queued: 1}})
	for group, refused := range map[string]bool{"all": true, "some": false, "unserved": false, "unknown": false} {
		if err := c.Admit(group, 1); (err != nil) != refused {
			t.Errorf("group %s got %v", group, err)
		}
	}
}
