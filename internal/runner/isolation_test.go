//go:build linux

package runner_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func TestNextJobSeesNoLeftovers(t *testing.T) {
	const look = `ls /etc/left /tmp/left /dev/shm/left ~/left left 2>/dev/null | wc -l
pgrep -c sleep; tail -n +2 /proc/sysvipc/shm | wc -l; tail -n +2 /proc/net/tcp | wc -l; echo ${LEFT-0}`
	j := shell(`touch /etc/left /tmp/left /dev/shm/left ~/left left; ipcmk -M 4096 >/dev/null
python3 -c 'import socket, subprocess; s = socket.create_server(("127.0.0.1", 8080)); subprocess.Popen(["sleep", "777"], pass_fds=[s.fileno()], start_new_session=True)'
until pgrep sleep >/dev/null; do :; done
` + look)
	j.Env = map[string]string{"LEFT": "1"}
	run(t, j).printed(t, "5\n1\n1\n1\n1\n")
	run(t, shell(look)).printed(t, "0\n0\n0\n0\n0\n")
}

func TestRootOfACellIsNobodySpecialOnTheHost(t *testing.T) {
	s := sharedSandbox(t)
	r, release := launchHeld(t, s)
	pid := members(t, mainConfig, s, "job")[0]
	status, err := os.ReadFile("/proc/" + pid + "/status")
	testenv.Must(t, err)
	if !strings.Contains(string(status), "Uid:\t1900000000\t1900000000\t") {
		t.Errorf("the host sees:\n%s", status)
	}
	guest := guestPID(t, mainConfig, s)
	for kind, ownToCell := range map[string]bool{"mnt": true, "pid": true, "ipc": true, "net": true, "cgroup": true, "user": false, "uts": false} {
		namespace := func(pid any) string {
			link, err := os.Readlink(fmt.Sprintf("/proc/%v/ns/%s", pid, kind))
			testenv.Must(t, err)
			return link
		}
		if namespace(pid) == namespace("self") || ownToCell && namespace(pid) == namespace(guest) {
			t.Errorf("the job shares its %s namespace", kind)
		}
	}
	release()
	_, err = r.wait()
	testenv.Must(t, err)
	testenv.Must(t, s.Reset(t.Context()))
}

func TestJobHasDockersCapabilitiesLessRawSocketsAndDevices(t *testing.T) {
	const docker = 0xa80425fb
	const status = "CapInh:\t%016x\nCapPrm:\t%016[2]x\nCapEff:\t%016[2]x\nCapBnd:\t%016[3]x\nCapAmb:\t%016[1]x\nNoNewPrivs:\t1\nSeccomp:\t2\n"
	allowed := docker &^ (1<<unix.CAP_NET_RAW | 1<<unix.CAP_MKNOD)
	look := []string{"grep", "-E", "^(Cap...|NoNewPrivs|Seccomp):", "/proc/self/status"}
	run(t, command(look...)).printed(t, fmt.Sprintf(status, 0, allowed, allowed))
	run(t, command(look...).as("1000")).printed(t, fmt.Sprintf(status, 0, 0, allowed))
}

func TestSetuidProgramGainsNothing(t *testing.T) {
	run(t, shell("cp /usr/bin/id . && chmod u+s id && setpriv --reuid 1000 ./id -u")).printed(t, "1000\n")
}

func TestMountsAndNamespacesAreDenied(t *testing.T) {
	for name, c := range map[string]struct{ call, want string }{
		"mount":        {fmt.Sprintf(`call(%d, b"x", b"/mnt", b"tmpfs", 0, 0)`, unix.SYS_MOUNT), "EPERM"},
		"umount":       {fmt.Sprintf(`call(%d, b"/no/such", 0)`, unix.SYS_UMOUNT2), "EPERM"},
		"fsopen":       {fmt.Sprintf(`call(%d, b"tmpfs", 0)`, unix.SYS_FSOPEN), "EPERM"},
		"open_tree":    {fmt.Sprintf(`call(%d, -100, b"/", 0)`, unix.SYS_OPEN_TREE), "EPERM"},
		"unshare":      {fmt.Sprintf(`call(%d, %d)`, unix.SYS_UNSHARE, unix.CLONE_NEWUSER), "EPERM"},
		"setns":        {fmt.Sprintf(`call(%d, -1, 0)`, unix.SYS_SETNS), "EPERM"},
		"clone":        {fmt.Sprintf(`clone(%d)`, unix.CLONE_NEWUSER), "EPERM"},
		"clone3":       {fmt.Sprintf(`call(%d, 0, 0)`, unix.SYS_CLONE3), "ENOSYS"},
		"keyring":      {fmt.Sprintf(`call(%d, 0, -4, 0)`, unix.SYS_KEYCTL), "EPERM"},
		"set hostname": {fmt.Sprintf(`call(%d, b"x", 1)`, unix.SYS_SETHOSTNAME), "EPERM"},
	} {
		t.Run(name, func(t *testing.T) { run(t, python(withLibc+"print("+c.call+")")).printed(t, c.want+"\n") })
	}
}

func TestJobHoldsNoDescriptorBeyondStdio(t *testing.T) {
	run(t, shell("ls /proc/$$/fd; true").feed("x")).printed(t, "0\n1\n2\n")
}

// The kernel resolves a command before it closes close-on-exec descriptors, and
// one of the guest's is a folder of the host.
func TestCommandCannotNameADescriptorOfTheGuest(t *testing.T) {
	open := 0
	for fd := 3; fd < 32; fd++ {
		if run(t, command(fmt.Sprint("/proc/self/fd/", fd))).ExitCode != 127 {
			open++
		}
	}
	if open != 1 {
		t.Fatalf("%d descriptors are open at exec; want only the pipe that reports its failure", open)
	}
}

func TestGuestAndItsSocketAreOutOfSight(t *testing.T) {
	run(t, shell("echo /proc/[0-9]*; ls -A /.sandq; tail -n +2 /proc/net/unix; find / -xdev -type s")).printed(t, "/proc/1 /proc/2\n")
	run(t, python(withLibc+`
for name in "mem", "environ", "maps", "exe", "root/etc/passwd":
    try: open("/proc/1/" + name, "rb").read(1); print(name, "is open")
    except PermissionError: pass
print(libc.ptrace(16, 1, 0, 0))`)).printed(t, "-1\n")
}

func TestEnvironmentHoldsNothingOfTheWorkers(t *testing.T) {
	run(t, shell("cut -zd= -f1 /proc/$$/environ | grep -zv -e THREADS -e CPU_COUNT -e GOMAXPROCS | sort -z | xargs -0")).
		printed(t, "HOME HOSTNAME LANG PATH PYTHONUNBUFFERED\n")
}

func TestOnlyInterfaceIsLoopback(t *testing.T) {
	// Tunnel drivers add devices to every namespace, but those are down.
	run(t, python(fmt.Sprintf(`
import fcntl, socket
flags = lambda name: fcntl.ioctl(socket.socket(), %d, name.encode().ljust(40, b"\0"))[16]
print([name for _, name in socket.if_nameindex() if flags(name) & 1], open("/proc/net/route").readlines()[1:])`, unix.SIOCGIFFLAGS))).
		printed(t, "['lo'] []\n")
}

func TestKernelInterfacesAreMaskedOrReadOnly(t *testing.T) {
	run(t, shell(`
for f in /proc/{kcore,keys,interrupts,timer_list,sched_debug,sysrq-trigger}; do [ ! -e $f -o -c $f ] || echo $f is visible; done
find /proc/{acpi,scsi} /sys/{firmware,devices/virtual/block} -mindepth 1 2>/dev/null
find /sys/fs/cgroup -writable; find /sys/fs/cgroup -mindepth 2 -type d
for d in /proc/sys /proc/fs /sys /dev; do grep -q " $d [a-z]* ro," /proc/mounts || echo $d is writable; done
find /dev -type b; cut -d: -f3 /proc/self/cgroup | sort -u`)).printed(t, "/\n")
}

func TestLowerLayerNeverChanges(t *testing.T) {
	const look = "stat -L -c '%a %u %s' /usr/bin/bash /etc/passwd; ls /usr/bin/ls"
	before := run(t, shell(look)).ended(t, api.StatusSucceeded, 0).stdout
	run(t, shell("chmod 0 /proc/self/exe /proc/$$/exe; chown 5 /proc/$$/exe; echo x >>/etc/passwd && rm /usr/bin/ls")).printed(t, "")
	run(t, shell(look)).printed(t, before)
	runIn(t, startSandbox(t, mainRunner, defaultImage), shell(look)).printed(t, before)
}

func TestJobsAreTheHostsFirstChoiceWhenItLacksMemory(t *testing.T) {
	run(t, command("cat", "/proc/self/oom_score_adj")).printed(t, "1000\n")
}

func TestNextJobSeesNoTraceOfAnyUseOfTheNetwork(t *testing.T) {
	const look = "cd /proc/net; head -1 sockstat; cat dev snmp* netstat tcp* udp* unix igmp* ip6_flowlabel"
	unused := runIn(t, startSandbox(t, mainRunner, defaultImage), shell(look)).ended(t, api.StatusSucceeded, 0).stdout
	for name, code := range map[string]string{
		"closed connection": `server = create_server(("127.0.0.1", 80)); client = create_connection(("127.0.0.1", 80)); server.accept()[0].close()`,
		"datagram":          `socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 9))`,
		"no route":          `socket(AF_INET, SOCK_DGRAM).connect_ex(("192.0.2.1", 9))`,
		"socket in flight":  `a, b = socketpair(); a.bind("\0left"); send_fds(a, [b"x"], [a.fileno(), b.fileno()])`,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, python("from socket import *\n"+code)).printed(t, "")
			run(t, shell(look)).printed(t, unused)
		})
	}
}

func TestJobCannotLeaveASettingInItsInit(t *testing.T) {
	const look = "cat /proc/{1,self}/{coredump_filter,oom_score_adj}"
	before := run(t, shell(look)).stdout
	run(t, shell("for f in /proc/1/{,task/1/}{coredump_filter,oom_score_adj,clear_refs}; do echo 1 2>/dev/null >$f && echo wrote $f; done; true")).printed(t, "")
	run(t, shell(look)).printed(t, before)
}

func TestJobHasTheUsualTimerSlack(t *testing.T) {
	run(t, command("cat", "/proc/self/timerslack_ns")).printed(t, "50000\n")
}
