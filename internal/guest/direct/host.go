//go:build linux

package direct

import (
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

// host is the environment of a guest that is an ordinary process. Jobs run as the guest's own user.
type host struct {
	tagger tagger
	thread *guest.CellThread
	// forked wakes Reap when the guest has a new child.
	forked chan struct{}
}

// openHost makes the guest the parent of all orphans, so that every process of a job stays below it.
func openHost(tagger tagger, thread *guest.CellThread, socket string) (environment, *wire.Listener, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, nil, err
	}
	listener, err := wire.Listen(socket)
	return &host{tagger: tagger, thread: thread, forked: make(chan struct{}, 1)}, listener, err
}

func (h *host) Open(name string, flags int) (int, error) { return open(name, flags) }
func (h *host) Accounts() accounts.Resolver              { return accounts.Self{} }
func (h *host) Terminals() session.Terminals             { return terminals }
func (h *host) Dead() bool                               { return false }
func (h *host) KilledFromOutside() bool                  { return false }

func (h *host) Start(run string, process launch.Process, _ *wire.Start, _ []int) (int, error) {
	launcher := launch.Launcher{Forker: spawn.Clone{}}
	pid, _, err := launcher.Start(process, func(s *spawn.Script) { h.tagger.join(s, run) })
	select {
	case h.forked <- struct{}{}:
	default:
	}
	return pid, err
}

func (h *host) Reap(ended func(pid int, status unix.WaitStatus, usage *unix.Rusage)) {
	for spawn.Reap(ended, h.thread.Post) == nil {
		<-h.forked
	}
}

func (h *host) asUser(_ accounts.User, work func()) error {
	work()
	return nil
}

func (h *host) isHelper(int) bool { return false }
func (h *host) killAll()          {}
func (h *host) empty() bool       { return childless() }
