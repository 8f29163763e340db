//go:build linux

package fleet

import (
	"context"
	"os"
	"sync"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/testenv"
)

// Process is a server or daemon that can be killed, frozen and started again on
// the same data and port.
type Process struct {
	// Host is nil unless the fleet is apart. Then a Redis or a sentinel has a client too.
	Host  *Host
	Redis *redis.Client

	fleet     *Fleet
	env       []string
	name, log string
	launch    func() (*devstack.Process, error)
	// ready is nil where launch itself waits.
	ready func() bool

	mu      sync.Mutex
	current *devstack.Process
	retired bool
}

func (f *Fleet) newProcess(name, log string, launch func() (*devstack.Process, error)) *Process {
	p := &Process{fleet: f, name: name, log: log, launch: launch}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.processes = append(f.processes, p)
	return p
}

// newProgram describes a process that sees none of this one's SANDQ_ variables.
func (f *Fleet) newProgram(name, path string, args func() []string) *Process {
	log := f.path(name + ".log")
	p := f.newProcess(name, log, nil)
	p.launch = func() (*devstack.Process, error) {
		cmd := p.Host.Command(path, args()...)
		cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + f.dir, "SANDQ_TOKEN=" + f.Token}, p.env...)
		return devstack.StartProcess(context.Background(), cmd, log, func(context.Context) error { return nil })
	}
	return p
}

func (p *Process) String() string { return p.name }

// Launch kills the process if it runs, and starts it. Only a server is waited for.
func (p *Process) Launch() {
	p.fleet.t.Helper()
	p.Kill()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired {
		p.fleet.t.Fatalf("cannot start %s: the fleet is being removed", p)
	}
	started, err := p.launch()
	p.fleet.must(err)
	p.current = started
}

// Restart is Launch, and then waits until the process serves.
func (p *Process) Restart() {
	p.fleet.t.Helper()
	p.Launch()
	p.AwaitReady()
}

// AwaitReady waits until the process serves.
func (p *Process) AwaitReady() {
	p.fleet.t.Helper()
	p.fleet.Eventually(p.name+" is ready", func() bool {
		if !p.Running() {
			p.fleet.t.Fatal(p.Ending())
		}
		return p.ready == nil || p.ready()
	})
}

func (p *Process) get() *devstack.Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// Running reports whether the process exists, frozen or not.
func (p *Process) Running() bool {
	current := p.get()
	if current == nil {
		return false
	}
	select {
	case <-current.Done():
		return false
	default:
		return true
	}
}

// PID returns the id of the process that was started last.
func (p *Process) PID() int { return p.get().PID() }

// Ending says how the process ended, with its exit status and its last lines.
func (p *Process) Ending() string { return p.get().Err().Error() }

// AwaitEnd waits until the process ends by itself, and returns its Ending.
func (p *Process) AwaitEnd() string {
	p.fleet.t.Helper()
	testenv.Eventually(p.fleet.t, p.name+" has ended", func() bool { return !p.Running() })
	return p.Ending()
}

// Log returns what the process has written, in all its lives.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.log)
	return string(log)
}

// Kill sends SIGKILL, and waits.
func (p *Process) Kill() {
	if current := p.get(); current != nil {
		current.Kill()
	}
}

// Terminate sends SIGTERM.
func (p *Process) Terminate() { p.signal(syscall.SIGTERM) }

// Freeze sends SIGSTOP.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw sends SIGCONT.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(signal syscall.Signal) {
	if current := p.get(); current != nil {
		current.Signal(signal)
	}
}

// retire kills the process for good.
func (p *Process) retire() {
	p.mu.Lock()
	p.retired = true
	p.mu.Unlock()
	p.Kill()
}
