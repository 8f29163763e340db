//go:build linux

package cells

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/jobspec"
)

// maxWarmStarts is how often a sandbox starts an interpreter that keeps dying.
const maxWarmStarts = 3

// warmInterpreter decides which jobs run as forks of the sandbox's warm Python interpreter, and has the
// guest start that for the first of them. See runner.Warm.
type warmInterpreter struct {
	model *wire.Warm
	// unbufferedEnv is the model's environment for a job that is not buffered.
	unbufferedEnv []string
	starts        int
	// state is nil until an interpreter has been asked for, and again once it has died.
	state *wire.Warmed
	// eligible says that the present job's files and user suit the interpreter.
	eligible bool
}

// prepare reports whether a job that has just been staged is to be a fork. An error is the sandbox's.
func (w *warmInterpreter) prepare(ctx context.Context, guest *guestclient.Conn, image *ocispec.ImageConfig, job *runner.Job, spec *wire.Stage, run *wire.Run) (bool, error) {
	w.eligible = false
	if job.Warm == nil {
		return false, nil
	}
	if w.model == nil {
		w.setModel(job.Warm, image)
	}
	samePlace := !spec.FromSnapshot && spec.User == w.model.User && spec.Cwd == w.model.Workdir
	if !samePlace || !w.startsLikeModel(run) || configuresPreload(ctx, job, w.model.Preload) {
		return false, nil
	}
	if w.state == nil && w.starts < maxWarmStarts {
		if err := w.start(ctx, guest, job.Warm.Failed); err != nil {
			return false, err
		}
	}
	running := w.state != nil && w.state.Failure == ""
	w.eligible = running && !w.disturbedByAny(spec.Files)
	return w.eligible, nil
}

func (w *warmInterpreter) setModel(warm *runner.Warm, image *ocispec.ImageConfig) {
	model := *warm.Model
	model.Buffered = false
	w.unbufferedEnv = jobspec.Env(&model, image)
	model.Buffered = true
	workdir, _ := jobspec.Workdir(&model, image)
	w.model = &wire.Warm{
		Argv: model.Command(model.Program.Path), Env: jobspec.Env(&model, image), User: jobspec.User(&model, image),
		Workdir: workdir, StackBytes: jobspec.StackBytes(&model), Hidden: warm.Hidden, Preload: warm.Preload,
	}
}

func (w *warmInterpreter) start(ctx context.Context, guest *guestclient.Conn, failed func(reason string)) error {
	w.starts++
	// A job that is called off meanwhile must not leave the sandbox in doubt.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	reply, err := guest.Call(ctx, wire.Request{Warm: w.model})
	if err != nil {
		return err
	}
	w.state = reply.Warmed
	if w.state != nil && w.state.Failure != "" {
		failed(w.state.Failure)
	}
	return nil
}

// canFork reports whether a later step of the present job can be a fork.
func (w *warmInterpreter) canFork(run *wire.Run, files []wire.File) bool {
	return w.eligible && w.startsLikeModel(run) && !w.disturbedByAny(files)
}

func (w *warmInterpreter) disturbedByAny(files []wire.File) bool {
	return slices.ContainsFunc(files, func(file wire.File) bool { return w.disturbedBy(file.Path) })
}

func (w *warmInterpreter) startsLikeModel(run *wire.Run) bool {
	sameEnv := slices.Equal(run.Env, w.model.Env) || slices.Equal(run.Env, w.unbufferedEnv)
	return sameEnv && slices.Equal(run.Argv, w.model.Argv) && run.StackBytes == w.model.StackBytes
}

// noteExit learns that the interpreter has died, if the guest could not make a fork that was asked for.
func (w *warmInterpreter) noteExit(run *wire.Run, exit *wire.Exit) {
	if run.Warm && !exit.Warm && !exit.Killed {
		w.eligible = false
		w.state = nil
	}
}

// disturbedBy reports whether the interpreter might have found a file, had it been there at its start.
func (w *warmInterpreter) disturbedBy(file string) bool {
	name, inside := strings.CutPrefix(file, w.model.Workdir+"/")
	// Hidden folders hold settings, and the user's own packages where HOME is the working folder.
	if !inside || w.state.DependsOnWorkdir || strings.HasPrefix(name, ".") {
		return true
	}
	parts := strings.Split(name, "/")
	if slices.Contains([]string{".py", ".pyc", ".so"}, path.Ext(name)) {
		last := len(parts) - 1
		parts[last], _, _ = strings.Cut(parts[last], ".")
	}
	return slices.ContainsFunc(parts, func(part string) bool { return slices.Contains(w.state.Modules, part) })
}
