//go:build linux

package cell

import (
	"errors"
	"io"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/staging"
	"github.com/sandq/sandq/internal/guest/warm"
	"github.com/sandq/sandq/internal/guest/wire"
)

// usualPaths are looked up by the start of nearly every program. The first look-up of each in a new cell
// is slow, so it is made while no job waits.
var usualPaths = []string{
	"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/etc/ld.so.preload", "/etc/ld.so.cache",
	"/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6",
}

// manager has the sandbox's present cell, and replaces it between jobs. Only the cell thread uses it.
type manager struct {
	builder     *builder
	disks       disks
	restorer    restorer
	interpreter warm.Interpreter
	// imageAccounts are those of a cell that nothing has changed. They are read in the first cell.
	imageAccounts accounts.Resolver

	present *cell
	// pending is the cell of a job's later step, while it waits for an Enter.
	pending *cell
	// number is that of the last Prepare, and prepareErr its outcome.
	number     int
	prepareErr error
	// freshInit is the init of a cell that waits for a job, or 0. Any thread may use it.
	freshInit atomic.Int64
}

func newManager(b *builder) *manager {
	return &manager{builder: b, disks: disks{}, restorer: restorer{builder: b}}
}

// isFresh reports whether a living cell waits for a job. Any thread may call it.
func (m *manager) isFresh() bool { return alive(int(m.freshInit.Load())) }

// prepare answers a Prepare, or repeats the answer to one that came before.
func (m *manager) prepare(p *wire.Prepare, fds []int) error {
	if p.Cell > m.number {
		m.number = p.Cell
		m.prepareErr = m.replace(p, fds)
	}
	return m.prepareErr
}

func (m *manager) replace(p *wire.Prepare, fds []int) error {
	m.freshInit.Store(0)
	if m.restorer.restore(m.present, p) {
		m.freshInit.Store(int64(m.present.init))
		return nil
	}
	m.pending = nil
	var lastJob *staging.Job
	if m.present != nil {
		lastJob = m.present.job
		if err := m.builder.destroy(m.present); err != nil {
			return err
		}
		m.present = nil
	}
	diskDir, err := m.disks.prepare(p, fds)
	if err != nil {
		return err
	}
	if p.Base != 0 {
		m.pending = &cell{disk: diskDir, job: lastJob}
		return nil
	}
	m.present, err = m.builder.build(diskDir, noMount)
	if err != nil {
		return err
	}
	if err := m.stageInAdvance(p.Prestage); err != nil {
		return err
	}
	m.restorer.record(m.present, p)
	m.freshInit.Store(int64(m.present.init))
	return nil
}

// stageInAdvance does for a new cell what its job would otherwise wait for. The spec may be nil.
func (m *manager) stageInAdvance(spec *wire.Stage) (err error) {
	if m.imageAccounts == nil {
		m.imageAccounts = root{}.Accounts()
	}
	for _, name := range usualPaths {
		_ = unix.Access(name, unix.F_OK)
	}
	if spec == nil {
		return nil
	}
	m.present.job, _, err = staging.Stage(root{}, m.imageAccounts, spec, nil)
	if err != nil {
		// The error is not wrapped, because a refusal here is the sandbox's fault and no job's.
		return errors.New("stage the likely job: " + err.Error())
	}
	return nil
}

// enter makes the cell of a job's later step.
func (m *manager) enter(e *wire.Enter, fds []int) error {
	pending := m.pending
	if e.Cell != m.number || pending == nil {
		return m.prepareErr
	}
	if len(fds) != 1 {
		return errors.New("the cell's root was not sent")
	}
	m.pending = nil
	m.present, m.prepareErr = m.builder.build(pending.disk, fds[0])
	if m.prepareErr == nil {
		m.present.job = pending.job
		m.present.laterStep = true
	}
	return m.prepareErr
}

// stage writes a job's files into the fresh cell, and returns the program's path.
func (m *manager) stage(spec *wire.Stage, content io.Reader) (program string, err error) {
	if c := m.present; spec.Cell == m.number && c != nil && c.laterStep && c.job != nil && !c.used {
		// The step adds files of its own, and keeps the user and the folder of the job.
		_, _, err = staging.Stage(root{}, c.job.User, spec, content)
		return "", err
	}
	if spec.Cell != m.number || !alive(int(m.freshInit.Swap(0))) {
		return "", errors.New("the cell is not fresh")
	}
	users := m.imageAccounts
	if spec.FromSnapshot {
		users = root{}.Accounts()
	}
	m.present.job, program, err = staging.Stage(root{}, users, spec, content)
	return program, err
}

// keep gives up the present cell, in which a job must be staged, to a session.
func (m *manager) keep() (*cell, error) {
	c := m.present
	if c == nil || c.job == nil || c.used {
		return nil, errors.New("no job is staged")
	}
	c.used = true
	m.interpreter.Stop()
	m.freshInit.Store(0)
	return c, nil
}

// accessFiles admits a file call to the present cell. The result must be run.
func (m *manager) accessFiles(call *wire.FileCall) (fileAccess, error) {
	if m.present == nil || call.Cell != 0 && call.Cell != m.number {
		return fileAccess{}, errors.New("the cell is gone")
	}
	return m.present.accessFiles(call)
}
