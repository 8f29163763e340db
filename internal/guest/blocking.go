//go:build linux

package guest

import (
	"slices"

	"golang.org/x/sys/unix"
)

// keepOutputBlocking is the part of the job's seccomp filter that makes
// ioctl(FIONBIO) on stdout and stderr succeed without effect. It needs the
// call's number to be loaded.
//
// Node.js makes those streams non-blocking if they are pipes, queues what they
// refuse, and drops the queue at process.exit. Blocking pipes lose nothing, like
// a judge's files. Real files would not do, because "echo >/dev/stderr" would
// erase what came before. A program that uses fcntl still gets O_NONBLOCK.
func keepOutputBlocking() filter {
	const fionbio = 0x5421
	onOutput := slices.Concat(loadWord(argsOffset), ifEqual(1, skipCall(0)), ifEqual(2, skipCall(0)))
	return ifEqual(unix.SYS_IOCTL, loadWord(argsOffset+argBytes), ifEqual(fionbio, onOutput), allowCall())
}
