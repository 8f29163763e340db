//go:build linux

package privileges

import (
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// underFilter calls use on a thread that has the filter, and that ends afterwards.
func underFilter(t *testing.T, program filter, use func()) {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		if err == nil {
			err = unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})), 0, 0)
		}
		if err == nil {
			use()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestCoreLimitStaysWhereTheHostWouldCollectTheDump(t *testing.T) {
	setters := map[string]func(int, *unix.Rlimit) error{
		"prlimit": func(resource int, limit *unix.Rlimit) error { return unix.Prlimit(0, resource, limit, nil) },
		"setrlimit": func(resource int, limit *unix.Rlimit) error {
			if _, _, errno := unix.RawSyscall(unix.SYS_SETRLIMIT, uintptr(resource), uintptr(unsafe.Pointer(limit)), 0); errno != 0 {
				return errno
			}
			return nil
		},
	}
	for name, set := range setters {
		for _, c := range []struct {
			resource        int
			pinned, changes bool
		}{{unix.RLIMIT_CORE, true, false}, {unix.RLIMIT_CORE, false, true}, {unix.RLIMIT_MSGQUEUE, true, true}} {
			var before, after unix.Rlimit
			if err := unix.Prlimit(0, c.resource, nil, &before); err != nil {
				t.Fatal(err)
			}
			want := unix.Rlimit{Cur: 12345, Max: before.Max}
			underFilter(t, newJobFilter(c.pinned), func() {
				if err := set(c.resource, &want); err != nil {
					t.Errorf("%s, %+v: %v", name, c, err)
				}
				_ = unix.Prlimit(0, c.resource, nil, &after) // a failure shows below
			})
			if !c.changes {
				want = before
			}
			if err := unix.Prlimit(0, c.resource, &before, nil); err != nil || after != want {
				t.Errorf("%s, %+v: got %v, want %v (%v)", name, c, after, want, err)
			}
		}
	}
}
