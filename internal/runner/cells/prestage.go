//go:build linux

package cells

import "github.com/sandq/sandq/internal/guest/wire"

// prestage has the guest stage each new cell in advance, for a job like the last one that brought no
// files. Such a job then needs no Stage request of its own.
type prestage struct {
	// likely is what new cells are staged with, or nil.
	likely *wire.Stage
	// present says that the present cell has been staged with likely, and with nothing else.
	present bool
}

// forNextCell returns what the next cell is to be staged with, or nil.
func (p *prestage) forNextCell(laterStep bool) *wire.Stage {
	p.present = !laterStep && p.likely != nil
	if !p.present {
		return nil
	}
	return p.likely
}

// conflictsWith reports whether a job needs a cell that was not staged in advance. Such a cell has
// sandq's own working folder, which only a job that has the same folder takes over.
func (p *prestage) conflictsWith(spec *wire.Stage) bool {
	return p.present && (!spec.OwnWorkdir || spec.FromSnapshot)
}

// forget leaves the next cells unstaged.
func (p *prestage) forget() { p.likely = nil }

// consume gives the present cell to a job, and reports whether it is staged for that job already.
func (p *prestage) consume(spec *wire.Stage) (covered bool) {
	covered = p.present && isBare(spec) && p.likely.User == spec.User
	p.present = false
	return covered
}

// learn notes a job that has been staged.
func (p *prestage) learn(spec *wire.Stage) {
	if isBare(spec) || p.likely == nil && !spec.FromSnapshot && spec.OwnWorkdir {
		p.likely = &wire.Stage{User: spec.User, Workdir: spec.Workdir, OwnWorkdir: true, Cwd: spec.Workdir}
	}
}

// isBare reports whether a job brings no files, and starts in sandq's own working folder.
func isBare(spec *wire.Stage) bool {
	return len(spec.Files) == 0 && spec.Program == nil && !spec.FromSnapshot && spec.OwnWorkdir && spec.Cwd == spec.Workdir
}
