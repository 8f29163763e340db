//go:build linux

// Package container is the runtime that gives each job a new container, made by gVisor or by any other
// OCI runtime or containerd shim that a template names. Its guest is a direct one, which needs only the
// system calls that every runtime has.
package container

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/plugins"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/direct"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/statedir"
)

const runsc = "runsc"

// runscFlags give the guest a loopback and its socket, and let writes reach the scratch disk. The runc
// shim passes no flags, so a script adds them.
const runscFlags = "--network=none --host-uds=create --overlay2=none"

// shimName is how containerd names a shim. Its last two parts name the program.
var shimName = regexp.MustCompile(`^io\.containerd\.(?:[^./]+\.)*([^./]+)\.(v[0-9]+)$`)

// Runtime implements runner.Runtime.
type Runtime struct {
	host *containerhost.Host
	name string
	// keyringFlags has whether a program takes --no-new-keyring, by its path.
	keyringFlags sync.Map
}

// New returns the runtime that a template calls name: gvisor, a shim's name, or a program's name or path.
func New(host *containerhost.Host, name string) *Runtime { return &Runtime{host: host, name: name} }

// Available implements runner.Runtime.
func (r *Runtime) Available() error {
	_, err := r.findProgram()
	return err
}

// NewSandbox implements runner.Runtime.
func (r *Runtime) NewSandbox(image *runner.Image, diskMB int64) runner.Sandbox {
	env := &environment{runtime: r, host: r.host, image: image}
	env.id.Store(new(statedir.NewID()))
	return direct.NewSandbox(r.name, r.host.Dir(), env, diskMB)
}

// Adopt implements runner.Runtime.
func (r *Runtime) Adopt(ctx context.Context, id string) (runner.Session, error) {
	dir := r.host.Dir()
	record, err := guestsession.ReadRecord(dir, id)
	if err != nil {
		return nil, err
	}
	scratch, err := record.AdoptDisk(r.host.Disks())
	if err != nil {
		return nil, err
	}
	guest := guestclient.NewPool(dir.Socket(id))
	backend := r.backend(id, guest, record, false)
	return guestsession.New(guestsession.Config{Dir: dir, ID: id, Record: record, Guest: guest, Disk: scratch, Backend: backend}).Adopt(ctx)
}

func (r *Runtime) isGVisor() bool {
	return r.name == api.RuntimeGVisor || strings.Contains(filepath.Base(r.name), runsc)
}

// findProgram returns the path of the runtime's shim or program.
func (r *Runtime) findProgram() (string, error) {
	program := r.name
	if parts := shimName.FindStringSubmatch(r.name); parts != nil {
		program = "containerd-shim-" + parts[1] + "-" + parts[2]
	} else if r.name == api.RuntimeGVisor {
		program = runsc
	}
	found, err := exec.LookPath(program)
	if err != nil {
		return "", api.NewError(api.CodeRuntimeUnavailable, "the worker lacks the runtime %s: %v", api.Quote(r.name), err)
	}
	return found, nil
}

// containerOption returns the option that has containerd use this runtime.
func (r *Runtime) containerOption(ctx context.Context) (containerd.NewContainerOpts, error) {
	settings := containerhost.RuncOptions()
	if r.name == plugins.RuntimeRuncV2 {
		return containerd.WithRuntime(plugins.RuntimeRuncV2, settings), nil
	}
	program, err := r.findProgram()
	if err != nil {
		return nil, err
	}
	if shimName.MatchString(r.name) {
		return containerd.WithRuntime(r.name, nil), nil
	}
	settings.NoNewKeyring = !r.isGVisor() && r.takesKeyringFlag(ctx, program)
	settings.BinaryName = program
	if filepath.Base(program) == runsc {
		settings.BinaryName, err = writeRunscScript(filepath.Dir(r.host.Guest()), program)
	}
	return containerd.WithRuntime(plugins.RuntimeRuncV2, settings), err
}

// writeRunscScript returns a script in dir that runs program with runscFlags.
func writeRunscScript(dir, program string) (string, error) {
	script := fmt.Appendf(nil, "#!/bin/sh\nexec '%s' %s \"$@\"\n", strings.ReplaceAll(program, "'", `'\''`), runscFlags)
	sum := sha256.Sum256(script)
	path := filepath.Join(dir, runsc+"-"+hex.EncodeToString(sum[:8]))
	if _, err := exec.LookPath(path); err == nil {
		return path, nil
	}
	return path, hostfs.WriteFile(path, 0o700, script)
}

// takesKeyringFlag asks the runtime's program, which would refuse a flag that it does not know.
func (r *Runtime) takesKeyringFlag(ctx context.Context, program string) bool {
	if takes, known := r.keyringFlags.Load(program); known {
		return takes.(bool)
	}
	help, err := exec.CommandContext(ctx, program, "create", "--help").CombinedOutput()
	takes := strings.Contains(string(help), "no-new-keyring")
	if err == nil {
		r.keyringFlags.Store(program, takes)
	}
	return takes
}
