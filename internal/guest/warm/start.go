//go:build linux

package warm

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

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/mounts"
	"github.com/sandq/sandq/internal/guest/privileges"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

//go:embed python/*.py
var interpreterHook embed.FS

const (
	// hookLayer is laid over the image for the interpreter alone.
	hookLayer      = wire.Home + "/hook"
	preloadTimeout = time.Minute
	controlFD      = 3
	// unbufferedVariable is the one variable in which the forks of an interpreter may differ.
	unbufferedVariable = "PYTHONUNBUFFERED"
	// maxGreeting leaves it room in a reply.
	maxGreeting, maxLog = 12 << 10, 1 << 20
)

// Start replaces the interpreter. It is called on the cell thread, so nothing reaps meanwhile.
func (i *Interpreter) Start(spec *wire.Warm, users accounts.Resolver) *wire.Warmed {
	i.Stop()
	answer := make(chan *wire.Warmed)
	go func() { // on a thread that is in no cell
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		warmed, err := i.startProcess(spec, users)
		if err != nil {
			i.Stop()
			warmed = &wire.Warmed{Failure: err.Error()}
		}
		answer <- warmed
	}()
	return <-answer
}

func (i *Interpreter) startProcess(spec *wire.Warm, users accounts.Resolver) (*wire.Warmed, error) {
	user, err := users.Resolve(spec.User)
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
	pid, err := execInterpreter(spec, user, int(logEnd.Fd()), control[1])
	wire.CloseAll(control[1])
	if err := errors.Join(err, logEnd.Close()); err != nil {
		return nil, err
	}
	_ = unix.Send(i.control, interpreterSettings(spec, user), unix.MSG_NOSIGNAL) // if it has died, its log says why

	// The interpreter sends a greeting once it has done its imports, and then closes its log.
	_ = log.SetReadDeadline(time.Now().Add(preloadTimeout))
	output, err := io.ReadAll(io.LimitReader(log, maxLog))
	greeting := make([]byte, maxGreeting)
	n, _, _ := unix.Recvfrom(i.control, greeting, unix.MSG_DONTWAIT)
	if words := strings.Fields(string(greeting[:max(n, 0)])); err == nil && len(words) > 0 && n < maxGreeting {
		return &wire.Warmed{DependsOnWorkdir: words[0] != "0", Modules: words[1:]}, nil
	}
	_ = unix.Kill(pid, unix.SIGKILL)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("its imports took more than %s", preloadTimeout)
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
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
func execInterpreter(spec *wire.Warm, user accounts.User, log, control int) (int, error) {
	env := launch.WithHome(spec.Env, user)
	program, found := launch.FindProgram(spec.Argv[0], spec.Workdir, env)
	if !found {
		return 0, fmt.Errorf("%.200q is not in PATH", spec.Argv[0])
	}
	pythonPath := "PYTHONPATH=" + wire.Home
	if rest, set := launch.LookupEnv(env, "PYTHONPATH"); set {
		pythonPath += ":" + rest
	}
	env = append(slices.DeleteFunc(slices.Clone(env), func(pair string) bool { return strings.HasPrefix(pair, "PYTHONPATH=") }), pythonPath)
	if switchesBuffering(spec) {
		env = append(env, unbufferedVariable+"=0")
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer wire.CloseAll(null)

	s := spawn.Clone3{}.NewScript()
	s.Add("make a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	s.Add("mount its root", unix.SYS_MOUNT, s.Text("overlay"), s.Text(mounts.NewRoot), s.Text("overlay"), unix.MS_RDONLY|unix.MS_NODEV,
		s.Text("lowerdir="+hookLayer+":/,userxattr"))
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		s.Add("move "+dir, unix.SYS_MOUNT, s.Text(dir), s.Text(mounts.NewRoot+dir), 0, unix.MS_MOVE)
	}
	s.Add("enter its root", unix.SYS_CHDIR, s.Text(mounts.NewRoot))
	s.Add("enter its root", unix.SYS_PIVOT_ROOT, s.Text("."), s.Text("."))
	s.Add("leave the guest's root", unix.SYS_UMOUNT2, s.Text("."), unix.MNT_DETACH)
	s.Add("enter cwd", unix.SYS_CHDIR, s.Text(spec.Workdir))
	s.UseUsualTimerSlack()
	s.LimitStack(spec.StackBytes)
	s.Add("start a session", unix.SYS_SETSID)
	s.AttachStreams(null, log, log, control)
	s.CloseFrom(controlFD + 1)
	s.Add("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.Exec(program, spec.Argv, env)
	return s.Start()
}

// switchesBuffering reports whether forks may set or unset unbufferedVariable to suit their jobs. They
// may unless the template or the image sets it.
func switchesBuffering(spec *wire.Warm) bool {
	_, fixed := launch.LookupEnv(spec.Env, unbufferedVariable)
	return !fixed
}

// interpreterSettings are six lines of words: the user's ids, the capabilities to
// drop, the job's seccomp filter, the hidden modules, the preloaded ones, and
// whether it switches its buffering.
func interpreterSettings(spec *wire.Warm, user accounts.User) []byte {
	words := func(list any) string { return strings.Trim(fmt.Sprint(list), "[]") }
	return fmt.Appendf(nil, "%d %d %s\n%s\n%x\n%s\n%s\n%t",
		user.UID, user.GID, words(user.Groups), words(slices.Collect(maps.Values(wire.GuestCapabilities))), privileges.JobFilter(),
		words(spec.Hidden), words(spec.Preload), switchesBuffering(spec))
}
