//go:build linux

package guest

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

//go:embed python/*.py
var interpreterHook embed.FS

const (
	// hookLayer is laid over the image for the interpreter alone.
	hookLayer       = wire.Home + "/hook"
	preloadPatience = time.Minute
	controlFD       = 3
	// unbufferedVariable is the one variable in which the forks of an interpreter may differ.
	unbufferedVariable = "PYTHONUNBUFFERED"
	// maxGreeting leaves it room in a reply.
	maxGreeting, maxLog = 12 << 10, 1 << 20
)

// start replaces the interpreter. It runs on the cell thread, so nothing reaps meanwhile.
func (i *interpreter) start(spec *wire.Warm, known accounts) *wire.Warmed {
	i.stop()
	answer := make(chan *wire.Warmed)
	go func() { // on a thread that is in no cell
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		warmed, err := i.launch(spec, known)
		if err != nil {
			i.stop()
			warmed = &wire.Warmed{Failure: err.Error()}
		}
		answer <- warmed
	}()
	return <-answer
}

func (i *interpreter) launch(spec *wire.Warm, known accounts) (*wire.Warmed, error) {
	u, err := known.resolve(spec.User)
	if err != nil {
		return nil, err
	}
	if err := makeHookLayer(spec.Workdir); err != nil {
		return nil, err
	}
	control, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	i.control = control[0]
	log, logEnd, err := os.Pipe()
	if err != nil {
		wire.CloseAll(control[1])
		return nil, err
	}
	defer log.Close()
	pid, err := execInterpreter(spec, u, int(logEnd.Fd()), control[1])
	wire.CloseAll(control[1])
	if err := errors.Join(err, logEnd.Close()); err != nil {
		return nil, err
	}
	_ = unix.Send(i.control, interpreterSettings(spec, u), unix.MSG_NOSIGNAL) // if it has died, its log says why

	// It greets, and then closes its log.
	_ = log.SetReadDeadline(time.Now().Add(preloadPatience))
	said, err := io.ReadAll(io.LimitReader(log, maxLog))
	greeting := make([]byte, maxGreeting)
	n, _, _ := unix.Recvfrom(i.control, greeting, unix.MSG_DONTWAIT)
	if words := strings.Fields(string(greeting[:max(n, 0)])); err == nil && len(words) > 0 && n < maxGreeting {
		return &wire.Warmed{Entangled: words[0] != "0", Modules: words[1:]}, nil
	}
	_ = unix.Kill(pid, unix.SIGKILL)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("its imports took more than %s", preloadPatience)
	}
	lines := strings.Split(strings.TrimSpace(string(said)), "\n")
	if last := lines[len(lines)-1]; last != "" {
		return nil, fmt.Errorf("%.500s", last)
	}
	return nil, errors.New("it ended without a word, as it does if its modules need more memory than the guest has")
}

// makeHookLayer also makes the working folder, unless the image has it.
func makeHookLayer(workdir string) error {
	present := workdir
	for unix.Access(present, unix.F_OK) != nil {
		present = path.Dir(present)
	}
	dirs := []string{wire.Home}
	if present != workdir {
		if resolved, _ := filepath.EvalSymlinks(present); resolved != present {
			return errors.New("the working folder is to be made behind a link")
		}
		dirs = append(dirs, workdir)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(hookLayer+dir, 0o755); err != nil {
			return err
		}
	}
	return fs.WalkDir(interpreterHook, "python", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		source, err := interpreterHook.ReadFile(name)
		if err != nil {
			return err
		}
		return os.WriteFile(path.Join(hookLayer, wire.Home, entry.Name()), source, 0o644)
	})
}

// execInterpreter starts it in a root of its own, which has nothing of the guest
// and is read-only, because a fork's /proc/self/exe leads there.
func execInterpreter(spec *wire.Warm, u user, log, control int) (int, error) {
	env := u.withHome(spec.Env)
	searchPath, _ := lookupEnv(env, "PATH")
	program, found := (&stagedJob{cwd: spec.Workdir}).find(spec.Argv[0], searchPath)
	if !found {
		return 0, fmt.Errorf("%.200q is not in PATH", spec.Argv[0])
	}
	hooked := "PYTHONPATH=" + wire.Home
	if rest, set := lookupEnv(env, "PYTHONPATH"); set {
		hooked += ":" + rest
	}
	env = append(slices.DeleteFunc(slices.Clone(env), func(pair string) bool { return strings.HasPrefix(pair, "PYTHONPATH=") }), hooked)
	if switchesBuffering(spec) {
		env = append(env, unbufferedVariable+"=0")
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer wire.CloseAll(null)

	var s script
	s.add("make a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	s.add("mount its root", unix.SYS_MOUNT, s.text("overlay"), s.text(newRoot), s.text("overlay"), unix.MS_RDONLY|unix.MS_NODEV,
		s.text("lowerdir="+hookLayer+":/,userxattr"))
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		s.add("move "+dir, unix.SYS_MOUNT, s.text(dir), s.text(newRoot+dir), 0, unix.MS_MOVE)
	}
	s.add("enter its root", unix.SYS_CHDIR, s.text(newRoot))
	s.add("enter its root", unix.SYS_PIVOT_ROOT, s.text("."), s.text("."))
	s.add("leave the guest's root", unix.SYS_UMOUNT2, s.text("."), unix.MNT_DETACH)
	s.add(chdirCall, unix.SYS_CHDIR, s.text(spec.Workdir))
	s.add("restore timers", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, usualTimerSlack)
	s.limitStack(spec.StackBytes)
	s.add("start a session", unix.SYS_SETSID)
	for target, fd := range []int{null, log, log, control} {
		s.add("attach a stream", unix.SYS_DUP3, uintptr(fd), uintptr(target))
	}
	s.closeFrom(controlFD + 1)
	s.add("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, ref(&s, new(uint64)), 0, sigsetBytes)
	s.add(execCall, unix.SYS_EXECVE, s.text(program), s.texts(spec.Argv), s.texts(env))
	return s.start(noCgroup)
}

// switchesBuffering reports whether each fork has unbufferedVariable as its job has it.
func switchesBuffering(spec *wire.Warm) bool {
	_, fixed := lookupEnv(spec.Env, unbufferedVariable)
	return !fixed
}

// interpreterSettings are six lines of words: the user's ids, the capabilities to
// drop, the job's seccomp filter, the hidden modules, the preloaded ones, and
// whether it switches its buffering.
func interpreterSettings(spec *wire.Warm, u user) []byte {
	words := func(list any) string { return strings.Trim(fmt.Sprint(list), "[]") }
	filter := unsafe.Slice((*byte)(unsafe.Pointer(jobFilter.Filter)), int(jobFilter.Len)*unix.SizeofSockFilter)
	return fmt.Appendf(nil, "%d %d %s\n%s\n%x\n%s\n%s\n%t",
		u.uid, u.gid, words(u.groups), words(slices.Collect(maps.Values(wire.GuestCapabilities))), filter,
		words(spec.Hidden), words(spec.Preload), switchesBuffering(spec))
}
