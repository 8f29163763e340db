//go:build linux

package runner_test

import (
	"testing"

	"github.com/sandq/sandq/api"
)

// onEveryRuntime runs a test on each back end that isolates.
func onEveryRuntime(t *testing.T, test func(*testing.T, *backend)) {
	t.Helper()
	for name, runtime := range map[string]string{"runc": "", "gvisor": api.RuntimeGVisor, "shim": runcShim} {
		t.Run(name, func(t *testing.T) {
			b := &backend{runtime: runtime, cfg: mainConfig, runner: mainRunner, image: defaultImage}
			defer b.discard(t)
			test(t, b)
		})
	}
}

func TestLimitsThatDockerLeavesOpenCanBeRaised(t *testing.T) {
	onEveryRuntime(t, func(t *testing.T, b *backend) {
		b.run(t, shell("set -e; ulimit -c; ulimit -c unlimited; ulimit -s unlimited; ulimit -s").as("1000")).printed(t, "0\nunlimited\n")
	})
}

func TestCoreDumpStaysWithinTheJobsDisk(t *testing.T) {
	const crash = `ulimit -c unlimited; python3 -c 'import os; x = b"x" * (64 << 20); os.abort()'; echo $?; echo $(($(cat core* 2>/dev/null | wc -c) <= 16 << 20))`
	run(t, shell(crash).limit(api.Limits{DiskMB: 16})).printed(t, "134\n1\n")
}
