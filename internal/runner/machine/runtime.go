//go:build linux

package machine

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/containerd/containerd/api/types/runc/options"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/plugins"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
)

const runsc = "runsc"

// runscFlags give the guest a loopback and its socket, and let writes reach the
// scratch disk. The runc shim passes no flags, so a script adds them.
const runscFlags = "--network=none --host-uds=create --overlay2=none"

// shimName is how containerd names a shim. Its last two parts name the program.
var shimName = regexp.MustCompile(`^io\.containerd\.(?:[^./]+\.)*([^./]+)\.(v[0-9]+)$`)

// Supports returns an *api.Error unless this runner can make sandboxes with a
// template's runtime, which is empty for runc.
func (r *Machine) Supports(runtime string) error {
	switch {
	case r.process == (runtime == api.RuntimeProcess) && (r.process || runtime == ""):
		return nil
	case r.process:
		return api.NewError(api.CodeRuntimeUnavailable, "the template asks for the runtime %s, and its job came to a worker that has no isolation",
			api.Quote(cmp.Or(runtime, api.RuntimeRunc))).Suggest("Have the operator keep workers with --backend process in a group of their own.")
	case runtime == api.RuntimeProcess:
		return api.NewError(api.CodeRuntimeUnavailable, "the template asks for the runtime process, and its job came to a worker that uses containerd").
			Suggest("Have the operator give the template a group whose workers have --backend process.")
	}
	_, err := findRuntime(runtime)
	return err
}

// findRuntime returns the path of a runtime's shim or program.
func findRuntime(runtime string) (string, error) {
	program := runtime
	if parts := shimName.FindStringSubmatch(runtime); parts != nil {
		program = "containerd-shim-" + parts[1] + "-" + parts[2]
	} else if runtime == api.RuntimeGVisor {
		program = runsc
	}
	found, err := exec.LookPath(program)
	if err != nil {
		return "", api.NewError(api.CodeRuntimeUnavailable, "the worker lacks the runtime %s: %v", api.Quote(runtime), err)
	}
	return found, nil
}

// guestMode returns the mode of a runtime's plain guest.
func guestMode(runtime string) string {
	switch {
	case runtime == api.RuntimeProcess:
		return wire.ModeProcess
	case runtime == api.RuntimeGVisor || strings.Contains(filepath.Base(runtime), runsc):
		return wire.ModeGVisor
	}
	return wire.ModeContained
}

// runtimeOption chooses a template's runtime for a container.
//
// runc would make a keyring for each container, and a user may have only 200. All
// sandboxes' roots are one user of the host, and seccomp denies them keyrings anyway.
func (r *Machine) runtimeOption(ctx context.Context, runtime string) (containerd.NewContainerOpts, error) {
	settings := &options.Options{IoUid: hostRoot, IoGid: hostRoot, NoNewKeyring: true}
	if runtime == "" || runtime == plugins.RuntimeRuncV2 {
		return containerd.WithRuntime(plugins.RuntimeRuncV2, settings), nil
	}
	program, err := findRuntime(runtime)
	if err != nil {
		return nil, err
	}
	if shimName.MatchString(runtime) {
		return containerd.WithRuntime(runtime, nil), nil
	}
	settings.NoNewKeyring = guestMode(runtime) != wire.ModeGVisor && r.takesKeyringFlag(ctx, program)
	if filepath.Base(program) == runsc {
		script := fmt.Sprintf("#!/bin/sh\nexec '%s' %s \"$@\"\n", strings.ReplaceAll(program, "'", `'\''`), runscFlags)
		program = filepath.Join(filepath.Dir(r.guestPath()), runsc+"-"+shortHash(script))
		if _, missing := exec.LookPath(program); missing != nil {
			err = hostfs.WriteFile(program, 0o700, []byte(script))
		}
	}
	settings.BinaryName = program
	return containerd.WithRuntime(plugins.RuntimeRuncV2, settings), err
}

// takesKeyringFlag asks a runtime's program, which would refuse a flag that it does not know.
func (r *Machine) takesKeyringFlag(ctx context.Context, program string) bool {
	if takes, known := r.keyringFlags.Load(program); known {
		return takes == true
	}
	help, err := exec.CommandContext(ctx, program, "create", "--help").CombinedOutput()
	takes := strings.Contains(string(help), "no-new-keyring")
	if err == nil {
		r.keyringFlags.Store(program, takes)
	}
	return takes
}

// NewSandboxOn is NewSandbox for a template's runtime. With process, the image does not count.
func (r *Machine) NewSandboxOn(runtime string, image *runner.Image, diskMB int64) runner.Sandbox {
	s := r.newSandbox(image, diskMB)
	if runtime != "" {
		s.plain = &plainState{runtime: runtime}
	}
	return s
}

// Ping reports whether containerd answers, if this runner has one.
func (r *Machine) Ping(ctx context.Context) error {
	if r.process {
		return nil
	}
	_, err := ContainerdVersion(ctx, r.socket)
	return err
}
