//go:build linux

package containerhost

import (
	"maps"
	"slices"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// jobCapabilities are Docker's defaults less NET_RAW and MKNOD.
var jobCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// Bounds on the guest itself. Its memory includes the cache of files that it stages.
const (
	GuestMemoryBytes = 512 << 20
	GuestPIDs        = 256
)

// Spec returns the OCI spec of a sandbox whose root is read-only. The guest program and the folder of
// its socket are paths on the host. Host.Start completes the spec.
func Spec(guest, runDir, cgroup string) *specs.Spec {
	capabilities := slices.Concat(jobCapabilities, slices.Sorted(maps.Keys(wire.GuestCapabilities)))
	return &specs.Spec{
		Version:  specs.Version,
		Hostname: runner.Hostname,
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
			UIDMappings: hostids.Mappings,
			GIDMappings: hostids.Mappings,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace}, {Type: specs.MountNamespace}, {Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.NetworkNamespace},
			},
			RootfsPropagation: "private",
			MaskedPaths:       []string{"/sys/firmware", "/sys/devices/virtual/powercap", "/sys/devices/virtual/block"},
			CgroupsPath:       "/" + cgroup + "/" + wire.GuestCgroup,
			Resources: &specs.LinuxResources{
				Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
				Memory:  &specs.LinuxMemory{Limit: new(int64(GuestMemoryBytes))},
				Pids:    &specs.LinuxPids{Limit: new(int64(GuestPIDs))},
			},
			Seccomp: guestProfile(),
		},
	}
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
