//go:build linux

package runner_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// These tests hold the promise that nothing a program does looks like our failure.

// withLibc starts a Python program that makes raw calls.
var withLibc = fmt.Sprintf(`
import ctypes, errno, os, signal, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def call(number, *args):
    got = libc.syscall(number, *(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    return errno.errorcode[ctypes.get_errno()] if got < 0 else got
def clone(flags): return call(%d, flags | signal.SIGCHLD, 0, 0, 0, 0)
def trace_me(): assert libc.ptrace(0, 0, 0, 0) == 0
`, unix.SYS_CLONE)

func TestSignalsToInitAndToEveryoneLeaveTheProgramsOwnResult(t *testing.T) {
	for _, kill := range []string{
		"kill -TERM 1", "kill -SEGV 1", "kill -KILL 1", "kill -STOP 1", "for n in {1..64}; do kill -$n 1; done", "sleep 777 & kill -9 -1",
	} {
		if res := run(t, shell(kill+"; /bin/echo alive; exit 3")).ended(t, api.StatusFailed, 3); res.stdout != "alive\n" {
			t.Fatalf("%s: %v", kill, res)
		}
	}
	run(t, shell("kill -9 0")).ended(t, api.StatusFailed, 137)
	run(t, shell("kill -SEGV $$")).ended(t, api.StatusFailed, 139)
	run(t, shell("kill -STOP $$").limit(api.Limits{TimeoutS: 0.2})).ended(t, api.StatusTimedOut, 137)
}

func TestSiblingsMadeWithCloneParentDoNotChangeTheResult(t *testing.T) {
	runAndCheckGone(t, python(withLibc+fmt.Sprintf(`
sibling = clone(%[1]d)
if sibling == 0: os._exit(9)
while os.path.exists(f"/proc/{sibling}"): pass
if clone(%[1]d) == 0: signal.pause()
sys.exit(3)`, unix.CLONE_PARENT))).ended(t, api.StatusFailed, 3)
}

func TestProgramThatAsksToBeTracedRunsOn(t *testing.T) {
	for name, c := range map[string]struct {
		code string
		exit int
	}{
		"exits":            {"trace_me(); sys.exit(3)", 3},
		"handles a signal": {"trace_me(); signal.signal(signal.SIGUSR1, lambda *_: os._exit(4)); signal.raise_signal(signal.SIGUSR1)", 4},
		"dies of a signal": {"trace_me(); signal.raise_signal(signal.SIGTERM)", 143},
		"runs another":     {"trace_me(); os.execlp('sh', 'sh', '-c', 'exit 5')", 5},
		"in a thread":      {"t = threading.Thread(target=trace_me); t.start(); t.join(); sys.exit(6)", 6},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, python(withLibc+c.code).limit(api.Limits{TimeoutS: 10})).ended(t, api.StatusFailed, c.exit)
		})
	}
}

func TestStreamsParkedInASocketDoNotHoldTheResultBack(t *testing.T) {
	run(t, python(`
import socket
a, b = socket.socketpair()
socket.send_fds(a, [b"x"], [0, 1, 2, a.fileno(), b.fileno()])
print("parked")`).feed(strings.Repeat("x", 1<<20))).printed(t, "parked\n")
}

func TestLeastLimitsStillGiveAVerdict(t *testing.T) {
	least := api.Limits{CPUs: 0.1, MemoryMB: 8, DiskMB: 8, PIDs: 1}
	run(t, command("echo", "fits").limit(least)).printed(t, "fits\n")
	run(t, command("sh", "-c", "true | true").limit(least)).ended(t, api.StatusFailed, 2).complained(t, "fork")
	run(t, command("tail", "/dev/zero").limit(least)).ended(t, api.StatusOutOfMemory, 137)
	run(t, command("sleep", "777").limit(least).limit(api.Limits{TimeoutS: 0.001})).ended(t, api.StatusTimedOut, 137)
	run(t, shell("while :; do :; done").limit(least).limit(api.Limits{CPUTimeS: 0.001})).ended(t, api.StatusTimedOut, 137)
}

func TestKernelMemoryExhaustionIsTheJobsOwn(t *testing.T) {
	for name, j := range map[string]*job{
		"fork bomb": shell("f() { f & f & wait; }; f").limit(api.Limits{PIDs: 4096}),
		"pipes":     python("import os\nwhile True: os.write(os.pipe()[1], bytes(4096))"),
		"inodes":    python("import itertools\nfor n in itertools.count(): open(f'/dev/shm/{n}', 'w')"),
	} {
		t.Run(name, func(t *testing.T) {
			if res := runAndCheckGone(t, j.limit(api.Limits{MemoryMB: 16, TimeoutS: 2})); !res.Status.Verdict() || res.Status == api.StatusSucceeded {
				t.Fatal(res)
			}
		})
	}
}

func TestAwkwardLeftoversAreClearedForTheNextJob(t *testing.T) {
	const deep = "import os\nfor _ in range(%d): os.mkdir('d'); os.chdir('d')"
	for name, j := range map[string]*job{
		"deep tree":        python(fmt.Sprintf(deep, 4000)),
		"very deep tree":   python(fmt.Sprintf(deep, 20000)),
		"many names":       python("import os\nopen('x', 'w')\nfor n in range(6000): os.link('x', str(n))"),
		"unreadable":       shell("mkdir -p a/b && touch a/b/c && chown -R 5:5 a && chmod 1000 a/b/c a/b a . /"),
		"odd kinds":        shell(`mkfifo fifo && ln -s / root && ln -s loop loop && touch $'\n\377' && truncate -s 1T sparse`),
		"deleted image":    shell("rm -r /etc /var /usr/bin"),
		"overlay's marks":  python("import os\nfor mark in 'opaque', 'protattr':\n try: os.setxattr('/etc', 'user.overlay.' + mark, b'y')\n except OSError: pass"),
		"immutable":        python(fmt.Sprintf("import fcntl\ntry: fcntl.ioctl(open('x', 'w'), %d, b'\\x10' + bytes(7))\nexcept OSError: pass", unix.FS_IOC_SETFLAGS)),
		"no inodes left":   shell("touch {1..2000} 2>/dev/null; ! touch more").limit(api.Limits{DiskMB: 8}),
		"init's resources": shell("prlimit -p 1 --cpu=0 --nofile=0 --as=0; renice 19 -p 1; echo 1000 >/proc/1/oom_score_adj; true"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, j).ended(t, api.StatusSucceeded, 0)
			testenv.Must(t, sharedSandbox(t).Check(t.Context()))
			run(t, shell("ls -A; stat -c %a /; test -f /etc/passwd").limit(j.Limits)).printed(t, "755\n")
		})
	}
}
