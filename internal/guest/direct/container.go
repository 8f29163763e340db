//go:build linux

package direct

import (
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/mounts"
	"github.com/sandq/sandq/internal/guest/privileges"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/staging"
	"github.com/sandq/sandq/internal/guest/wire"
)

// container is the environment of a guest that is PID 1 of a container. Jobs get a PID namespace of their
// own, from which they can neither see nor signal the guest.
type container struct {
	tagger  tagger
	gVisor  bool
	spawner *spawn.Spawner
	// init is PID 1 of the jobs' namespace.
	init int
	// rootType is the type of the root file system.
	rootType int64
	// killedInit says that the guest itself has killed the init.
	killedInit atomic.Bool
}

// openContainer starts the jobs' namespace, listens on socket, and then hides that from jobs.
func openContainer(tagger tagger, thread *guest.CellThread, socket string, gVisor bool) (environment, *wire.Listener, error) {
	c := &container{tagger: tagger, gVisor: gVisor}
	if err := thread.Do(c.startInit); err != nil {
		return nil, nil, err
	}
	listener, err := wire.Listen(socket)
	if err != nil {
		return nil, nil, err
	}
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil {
		return nil, nil, err
	}
	c.rootType = fileSystemType(&root)
	return c, listener, c.hideGuest()
}

func fileSystemType(stat *unix.Statfs_t) int64 {
	return int64(stat.Type) //nolint:unconvert // its type depends on the architecture
}

func (c *container) startInit() (err error) {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become undumpable: %w", err)
	}
	c.spawner, err = spawn.StartSpawner()
	if err != nil {
		return fmt.Errorf("start the spawner: %w", err)
	}
	// The init keeps its capabilities, so no job can inspect it.
	s := c.spawner.NewScript()
	s.Add("mount /proc", unix.SYS_MOUNT, s.Text("proc"), s.Text("/proc"), s.Text("proc"), mounts.Inert)
	s.BecomeInit(unix.Stderr, int(c.tagger.proc))
	c.init, err = s.Start()
	if err != nil {
		return fmt.Errorf("start the cell's init in a PID namespace: %w", err)
	}
	return nil
}

// hideGuest covers the guest's own files, and guards /proc as in any cell.
func (c *container) hideGuest() error {
	covers := []mounts.Mount{{Source: "tmpfs", Target: wire.Home, Type: "tmpfs", Flags: mounts.Inert | unix.MS_RDONLY, Options: "mode=755"}}
	if c.gVisor {
		// gVisor covers an empty /tmp with memory, which has no quota and which no later step would get.
		_ = unix.Unmount("/tmp", unix.MNT_DETACH)
	} else { // gVisor's /proc has nothing of the host
		covers = append(covers, mounts.ProcGuards("")...)
	}
	return mounts.All("", covers)
}

// Open cannot keep a look-up from leaving the root file system, so it checks afterwards.
func (c *container) Open(name string, flags int) (int, error) {
	fd, err := open(name, flags)
	if err != nil {
		return fd, err
	}
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil || fileSystemType(&stat) != c.rootType {
		wire.CloseAll(fd)
		return -1, unix.EXDEV
	}
	return fd, nil
}

func (c *container) Accounts() accounts.Resolver  { return staging.ReadAccounts(c) }
func (c *container) Terminals() session.Terminals { return terminals }

func (c *container) Start(run string, process launch.Process, spec *wire.Start, _ []int) (int, error) {
	if c.Dead() {
		return 0, session.ErrCellKilled
	}
	launcher := launch.Launcher{Forker: c.spawner, Privileged: true}
	pid, _, err := launcher.Start(process, func(s *spawn.Script) {
		c.tagger.join(s, run)
		s.Add("limit processes", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, spawn.Copy(s, c.taskLimit(process.User, spec.PIDs)))
	})
	return pid, err
}

// taskLimit returns the RLIMIT_NPROC that leaves a job's user room for pids tasks.
func (c *container) taskLimit(user accounts.User, pids int64) unix.Rlimit {
	if user.UID == 0 { // the guest's threads, the spawner and the init count as root's
		self, _ := c.tagger.proc.Find(os.Getpid())
		pids += int64(self.Threads) + 2
	}
	var own unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &own) // fails only for a bad address
	limit := min(uint64(pids), own.Max)
	return unix.Rlimit{Cur: limit, Max: limit}
}

func (c *container) Reap(ended func(pid int, status unix.WaitStatus, usage *unix.Rusage)) {
	c.spawner.ReportDeaths(ended)
}

func (c *container) Dead() bool {
	init, found := c.tagger.proc.Find(c.init)
	return !found || init.Ended
}

// KilledFromOutside is never true under gVisor, where only a job can kill the init.
func (c *container) KilledFromOutside() bool { return !c.gVisor && !c.killedInit.Load() && c.Dead() }

func (c *container) asUser(user accounts.User, work func()) error {
	if err := privileges.UseProcessRights(user); err != nil {
		return err
	}
	work()
	return nil
}

func (c *container) isHelper(pid int) bool { return pid == c.init || pid == c.spawner.PID() }

// killAll kills the init, which no fork can outrun.
func (c *container) killAll() {
	if !c.Dead() {
		c.killedInit.Store(true)
		_ = unix.Kill(c.init, unix.SIGKILL)
	}
}

// empty is true only after the init has gone, which it does last.
func (c *container) empty() bool {
	_, found := c.tagger.proc.Find(c.init)
	return !found
}
