//go:build linux

package wire

import (
	"reflect"
	"strings"
	"testing"
)

// The guest of a session outlives an upgrade of its worker, so no name on the wire may ever change.
func TestNamesOnTheWireAreThoseThatOlderGuestsKnow(t *testing.T) {
	for message, want := range map[any]string{
		Request{}:     "v descriptors prepare enter stage run warm kill file session listen mount_namespace",
		Reply{}:       "v fault ready done refusal program exit file_fault usage warmed",
		SessionCall{}: "run start wait signal alone resize hand merged flush drain keep return remove dial tend show",
		&Stage{}:      "cell restored user workdir own_workdir cwd files rules program",
		&Start{}:      "process user cwd terminal resident pids",
		&Run{}:        "id argv fallback env timeout unified nested stack_bytes warm",
		Exit{}:        "code signal timed_out killed wall max_rss warm",
		Usage{}:       "cpu memory memory_kills",
	} {
		messageType := reflect.Indirect(reflect.ValueOf(message)).Type()
		var names []string
		for field := range messageType.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names = append(names, name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s has %s", messageType, got)
		}
	}
}
