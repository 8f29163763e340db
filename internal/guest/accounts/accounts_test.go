//go:build linux

package accounts

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	testPasswd = "# a comment\nroot:x:0:0:root:/root:/bin/sh\nbroken\n\napp:x:1000:1001::/home/app:/bin/sh\r\nalias:x:1000:7::/other:\nhomeless:x:5:5:::"
	testGroup  = "root:x:0:\napp:x:1001:app\nvideo:x:44:root,app\naudio:x:29:apple\nhuge:x:4000000000:app\n"
)

func TestUserIsResolvedAsDockerDoes(t *testing.T) {
	app := User{1000, 1001, []uint32{1001, 44}, "/home/app"}
	for spec, want := range map[string]User{
		"":          {0, 0, []uint32{0, 44}, "/root"},
		"app":       app,
		"1000":      app,
		"app:":      app,
		"alias":     {1000, 7, []uint32{7}, "/other"},
		"homeless":  {5, 5, []uint32{5}, "/"},
		"app:audio": {1000, 29, []uint32{29}, "/home/app"},
		"app:77":    {1000, 77, []uint32{77}, "/home/app"},
		":video":    {0, 44, []uint32{44}, "/root"},
		"4242":      {4242, 0, []uint32{0}, "/"},
	} {
		if got, err := newTables(testPasswd, testGroup).Resolve(spec); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v and %v, want %v", spec, got, err, want)
		}
	}
}

func TestUnknownUserIsRefusedWithTheReason(t *testing.T) {
	for spec, want := range map[string]string{
		"ghost":        "user ghost: the image has no such user",
		"broken":       "user broken: the image has no such user",
		"-1":           "user -1: the image has no such user",
		"app:video:x":  "user video:x: the image has no such group",
		"app:ghosts":   "user ghosts: the image has no such group",
		"4294967296":   "user 4294967296: the greatest id is 2147483647",
		"0:2147483648": "user 2147483648: the greatest id is 2147483647",
	} {
		_, err := newTables(testPasswd, testGroup).Resolve(spec)
		if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Error() != want {
			t.Errorf("%q: got %v, want %q", spec, err, want)
		}
	}
}

func TestGroupsStayWithinWhatTheKernelTakes(t *testing.T) {
	var group strings.Builder
	for gid := range 70_000 {
		fmt.Fprintf(&group, "g:x:%d:app\n", gid)
	}
	if got, err := newTables(testPasswd, group.String()).Resolve("app"); err != nil || len(got.Groups) != 65536 {
		t.Fatalf("got %d groups and %v", len(got.Groups), err)
	}
}
