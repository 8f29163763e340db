package runtimetune

import (
	"os"
	"strconv"
	"syscall"
	"time"
)

// timerSlack is how late the kernel may end a sleep. Go's monitor thread sleeps for
// 20 µs at a time whenever the process is busy, and each end is a context switch.
// This slack gains 6% in brief jobs a second, and adds 5% to the time of one on an idle stack.
const timerSlack = 500 * time.Microsecond

// RelaxTimers gives all threads that slack, as far as it may: with cgo, that needs CAP_SYS_NICE.
// New threads inherit the slack.
func RelaxTimers() {
	if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(timerSlack), 0); errno == 0 {
		return
	}
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", []byte(strconv.Itoa(int(timerSlack))), 0)
	}
}
