//go:build linux

package machine

import (
	"maps"
	"slices"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/guest/wire"
)

// jobCapabilities are Docker's defaults less NET_RAW and MKNOD.
var jobCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// Bounds on the guest itself. Its memory includes the cache of files that it stages.
const (
	guestMemoryBytes = 512 << 20
	guestPIDs        = 256
)

// sandboxSpec returns the OCI spec of a sandbox, from paths on the host. startContainer completes it.
func sandboxSpec(guest, runDir, cgroup string) *specs.Spec {
	capabilities := slices.Concat(jobCapabilities, slices.Sorted(maps.Keys(wire.GuestCapabilities)))
	return &specs.Spec{
		Version:  specs.Version,
		Hostname: hostname,
		Root:     &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{
			Args:            []string{wire.GuestPath},
			Env:             []string{"GOMAXPROCS=2"},
			Cwd:             "/",
			NoNewPrivileges: true,
			// Else it inherits the protection that containerd has from the host's OOM killer.
			OOMScoreAdj:  new(1000),
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=64k"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "noexec", "nodev", "ro"}},
			{Destination: wire.Home, Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "nodev", "mode=700", "size=64k"}},
			{Destination: wire.GuestPath, Type: "bind", Source: guest, Options: []string{"bind", "rprivate", "ro", "nosuid", "nodev"}},
			{Destination: wire.RunDir, Type: "bind", Source: runDir, Options: []string{"bind", "rprivate", "nosuid", "nodev", "noexec"}},
		},
		Linux: &specs.Linux{
			UIDMappings: idMap,
			GIDMappings: idMap,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace}, {Type: specs.MountNamespace}, {Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.NetworkNamespace},
			},
			RootfsPropagation: "private",
			MaskedPaths:       []string{"/sys/firmware", "/sys/devices/virtual/powercap", "/sys/devices/virtual/block"},
			CgroupsPath:       "/" + cgroup + "/" + guestCgroup,
			Resources: &specs.LinuxResources{
				Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
				Memory:  &specs.LinuxMemory{Limit: new(int64(guestMemoryBytes))},
				Pids:    &specs.LinuxPids{Limit: new(int64(guestPIDs))},
			},
			Seccomp: guestProfile(),
		},
	}
}

// plainSpec is that of a container which is itself the one cell of its guest.
func plainSpec(guest, runDir, cgroup, mode, id string) *specs.Spec {
	spec := sandboxSpec(guest, runDir, cgroup)
	spec.Root.Readonly = false
	spec.Process.Args = append(spec.Process.Args, mode, id)
	// Without it, runsc looks for one in /etc/passwd, which an earlier step may have made unreadable.
	spec.Process.Env = append(spec.Process.Env, "HOME=/")
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "noexec", "nodev", "mode=1777"}},
		specs.Mount{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5", "max=64"}})
	spec.Linux.CgroupsPath = "/" + cgroup + "/" + jobCgroup
	spec.Linux.Resources.Pids.Limit = new(plainPIDs(0))
	return spec
}

// guestProfile is containerd's default profile for a job's capabilities, plus
// the few calls that make cells, for the architectures that the job's filter knows.
func guestProfile() *specs.LinuxSeccomp {
	profile := seccomp.DefaultProfile(&specs.Spec{
		Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: jobCapabilities}},
	})
	profile.Architectures = nil
	if wire.Admits386 {
		profile.Architectures = []specs.Arch{specs.ArchX86_64, specs.ArchX86}
	}
	profile.Syscalls = slices.DeleteFunc(profile.Syscalls, func(rule specs.LinuxSyscall) bool {
		return slices.Equal(rule.Names, []string{"clone3"})
	})
	profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{
		Names:  slices.Sorted(maps.Keys(wire.GuestSyscalls)),
		Action: specs.ActAllow,
	})
	return profile
}
