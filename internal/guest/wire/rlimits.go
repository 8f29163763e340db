//go:build linux

package wire

import (
	"encoding/json"
	"os"
	"syscall"
)

// rlimitsVariable gives a guest its resource limits, which its jobs inherit. A spec is not enough: a
// runtime that lacks CAP_SYS_RESOURCE cannot set them, and Go raises the limit on open files as it starts.
const rlimitsVariable = "SANDQ_RLIMITS"

// Rlimits has a limit for each resource.
type Rlimits map[int]syscall.Rlimit

// Variable returns the limits as an entry of the guest's environment.
func (l Rlimits) Variable() string {
	text, _ := json.Marshal(l) // numbers always encode
	return rlimitsVariable + "=" + string(text)
}

// ApplyRlimits gives this process the limits in its environment, if it has any.
func ApplyRlimits() {
	var limits Rlimits
	if json.Unmarshal([]byte(os.Getenv(rlimitsVariable)), &limits) != nil {
		return
	}
	for resource, limit := range limits {
		_ = syscall.Setrlimit(resource, &limit) // gVisor takes some only from the spec
	}
}
