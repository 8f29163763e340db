"""Puts a fork into its job's cell, and takes its privileges."""

from __future__ import annotations

import ctypes
import os

from warm_libc import check, libc, longs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP = 4, 22, 24
SECCOMP_MODE_FILTER, CAPABILITY_VERSION = 2, 0x20080522
CLONE_NEWCGROUP = 0x02000000

setns, unshare, prctl, capset = libc.setns, libc.unshare, libc.prctl, libc.capset


class Confinement:
    """Does for a fork what the guest and exec do for any other job."""

    def __init__(self, ids: list[int], dropped: list[int], program: bytes) -> None:
        self.uid, gid, *groups = ids
        self.workdir = os.getcwdb()
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        for capability in dropped:
            check(prctl(PR_CAPBSET_DROP, *longs(capability, 0, 0, 0)))
        with open("/proc/self/status", "rb") as status:
            (bounding,) = (int(line.split()[1], 16) for line in status if line.startswith(b"CapBnd:"))
        low, high = bounding & 0xFFFFFFFF, bounding >> 32
        self.capabilities = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)(low, low, 0, high, high, 0)
        self.program = ctypes.create_string_buffer(program)
        self.filter = (ctypes.c_ulong * 2)(len(program) // 8, ctypes.addressof(self.program))
        self.seccomp = ctypes.c_ulong(SECCOMP_MODE_FILTER), self.filter
        self.dumpable = longs(1, 0, 0, 0)

    def enter(self, fds: list[int], preparations: list[Callable[[], object]]) -> None:
        """Returns once the gate has opened. Closing the report says so."""
        pids, mounts, ipc, network, report, gate, stdin, stdout, stderr, *cgroups = fds
        try:
            for cgroup in cgroups:
                os.write(cgroup, b"0")
            check(setns(mounts, 0) or setns(ipc, 0) or setns(network, 0) or unshare(CLONE_NEWCGROUP))
            os.setsid()
            os.dup2(stdin, 0)
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            os.chdir(self.workdir)
            if self.uid == 0:
                check(capset(*self.capabilities))
            else:
                os.setresuid(self.uid, self.uid, self.uid)
                check(prctl(PR_SET_DUMPABLE, *self.dumpable))
            check(prctl(PR_SET_SECCOMP, *self.seccomp))
            for fd in (pids, mounts, ipc, network, stdin, stdout, stderr, *cgroups):
                os.close(fd)
            for prepare in preparations:
                prepare()
            os.read(gate, 8)
            os.close(gate)
            os.close(report)
        except BaseException as error:
            os.write(report, repr(error).encode())
            os._exit(125)
