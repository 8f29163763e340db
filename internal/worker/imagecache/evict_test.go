//go:build linux

package imagecache

import (
	"testing"
	"time"

	"github.com/sandq/sandq/internal/runner"
)

func TestImageThatNothingUsesGoesEvenWithinTheBudget(t *testing.T) {
	c := &Cache{byID: map[string]*entry{}, budget: 1 << 30}
	for _, id := range []string{"held", "idle"} {
		c.touch(id).footprint = runner.Footprint{id: 1}
	}
	c.byID["held"].holders++
	if victim, _, _ := c.victim(time.Now().Add(maxImageIdle - time.Hour)); victim != nil {
		t.Errorf("%s goes too soon", victim.id)
	}
	if victim, _, _ := c.victim(time.Now().Add(maxImageIdle)); victim != c.byID["idle"] {
		t.Errorf("the victim is %+v", victim)
	}
}
