//go:build linux

package runner_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
)

func TestTimeoutEndsEveryProcess(t *testing.T) {
	res := runAndCheckGone(t, shell("setsid sleep 777 & trap '' TERM; while :; do :; done").limit(api.Limits{TimeoutS: 0.3}))
	res.ended(t, api.StatusTimedOut, 137)
	if res.Signal != 9 || res.Wall < 300*time.Millisecond {
		t.Fatal(res)
	}
}

func TestTimeoutKeepsWhatPythonPrinted(t *testing.T) {
	// The CPU limit, unlike the clock, cannot pass before a slow machine has printed.
	res := run(t, python("print('so far')\nwhile True: pass").limit(api.Limits{CPUTimeS: 0.5}))
	res.ended(t, api.StatusTimedOut, 137)
	if res.stdout != "so far\n" {
		t.Fatal(res)
	}
}

func TestCPUTimeIsSummedOverProcessesAndIgnoresSleep(t *testing.T) {
	res := run(t, shell("spin() { while :; do :; done; }; (spin &); (spin &); sleep 777").limit(api.Limits{CPUTimeS: 0.3}))
	res.ended(t, api.StatusTimedOut, 137)
	if res.CPU < 300*time.Millisecond || res.Wall >= 2*time.Minute {
		t.Fatal(res)
	}
	res = run(t, command("sleep", "0.4").limit(api.Limits{CPUTimeS: 0.3}))
	res.printed(t, "")
	if res.Wall < 400*time.Millisecond {
		t.Fatal(res)
	}
}

func TestCPUsBoundTheShareOfWallTime(t *testing.T) {
	const cpus, period = 0.2, 100 * time.Millisecond
	for range 2 { // killing the first job lifts the limit, and the second must get it back
		res := run(t, shell("spin() { while :; do :; done; }; spin & spin").limit(api.Limits{CPUs: cpus, CPUTimeS: 0.25}))
		// A slow machine only lowers the share. The periods at both ends count in full, and its death has no limit.
		res.ended(t, api.StatusTimedOut, 137)
		if res.CPU.Seconds() > cpus*(res.Wall+6*period).Seconds() {
			t.Fatal(res)
		}
	}
}

func TestOutOfMemoryIsToldFromExitCodesThatLookLikeIt(t *testing.T) {
	small := api.Limits{MemoryMB: 128}
	run(t, python("b'x' * (1 << 30)").limit(small)).ended(t, api.StatusOutOfMemory, 137)
	for _, c := range []struct {
		script       string
		code, signal int
	}{{"exit 137", 137, 0}, {"exit 124", 124, 0}, {"kill -TERM $$", 143, 15}, {"kill -KILL $$", 137, 9}, {"exit 125", 125, 0}} {
		if res := run(t, shell(c.script).limit(small)).ended(t, api.StatusFailed, c.code); res.Signal != c.signal {
			t.Fatalf("%s: %v", c.script, res)
		}
	}
}

func TestChildKilledForMemoryMarksTheJob(t *testing.T) {
	run(t, shell(`python3 -c "b'x' * (1 << 30)"; exit 0`).limit(api.Limits{MemoryMB: 32})).ended(t, api.StatusOutOfMemory, 0)
}

func TestSharedMemoryCountsAsMemoryAndIsFreedForTheNextJob(t *testing.T) {
	small := api.Limits{MemoryMB: 32}
	run(t, shell("exec cat /dev/zero >/dev/shm/x").limit(small)).ended(t, api.StatusOutOfMemory, 137)
	run(t, python("print(len(b'x' * (16 << 20)))").limit(small)).printed(t, "16777216\n")
}

func TestFilesDoNotCountAsMemory(t *testing.T) {
	run(t, shell("head -c 100M /dev/zero >x; wc -c <x").limit(api.Limits{MemoryMB: 16})).printed(t, "104857600\n")
}

func TestPeakMemoryIsEachJobsOwn(t *testing.T) {
	if res := run(t, python("b'x' * (100 << 20)")); res.PeakMemory < 100<<20 || res.PeakMemory > 150<<20 {
		t.Fatal(res)
	}
	if res := run(t, command("true")); res.PeakMemory <= 0 || res.PeakMemory > 16<<20 {
		t.Fatal(res)
	}
}

func TestForkLoopMeetsItsOwnLimit(t *testing.T) {
	const forkUntilRefused = `
import os, signal
count = 1
try:
    while os.fork(): count += 1
    signal.pause()
except BlockingIOError:
    print(count)`
	for _, pids := range []int64{20, 1, 30} {
		runAndCheckGone(t, python(forkUntilRefused).limit(api.Limits{PIDs: pids})).printed(t, strconv.FormatInt(pids, 10)+"\n")
	}
}

func TestFullDiskIsOnlyThatJobsProblem(t *testing.T) {
	small := api.Limits{DiskMB: 64}
	run(t, shell("head -c 200M /dev/zero >/tmp/x").limit(small)).ended(t, api.StatusFailed, 1).complained(t, "No space left")
	run(t, shell("head -c 50M /dev/zero >x && ls /tmp").limit(small)).printed(t, "")
}

func TestEachJobGetsADiskOfItsOwnSize(t *testing.T) {
	// More sizes than a sandbox keeps, and then the first again.
	for _, mb := range []int64{8, 100, 200, 32768, 8} {
		res := run(t, shell("echo $(($(stat -f -c '%a*%S' /) >> 20))").limit(api.Limits{DiskMB: mb}))
		if free, _ := strconv.ParseInt(strings.TrimSpace(res.stdout), 10, 64); free > mb || free < mb*85/100 {
			t.Fatalf("a disk of %d MiB: %v", mb, res)
		}
	}
}
