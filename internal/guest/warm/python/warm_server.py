"""Speaks with the guest, and forks once for each job."""

from __future__ import annotations

import _socket
import atexit
import ctypes
import gc
import os
import random
import resource  # noqa: F401 (programs that raise their limits import it)
import sys

from warm_confinement import Confinement
from warm_ending import Ending
from warm_environment import Buffering, InitialEntry
from warm_libc import check, libc
from warm_preload import Generators, depends_on_workdir, preload, refuse_shared_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from warm_hidden import HiddenModules

CONTROL = 3
MAX_DESCRIPTORS = 16
EINTR, PTRACE_DETACH, SIGTRAP, WALL = 4, 17, 5, 0x40000000
RUSAGE_LONGS, RUSAGE_MAXRSS = 18, 4

wait_status = (ctypes.c_int * 1)()
wait_usage = (ctypes.c_long * RUSAGE_LONGS)()
# What must outlive the start, since freeing it in a fork would copy its pages.
kept: list[object] = []


class Settings:
    """What interpreterSettings of the guest sends."""

    def __init__(self, message: bytes) -> None:
        ids, capabilities, program, hidden, modules, switchable = message.decode().split("\n")
        self.ids = [int(n) for n in ids.split()]
        self.dropped_capabilities = [int(n) for n in capabilities.split()]
        self.seccomp_program = bytes.fromhex(program)
        self.hidden = hidden.split()
        self.preload = modules.split()
        self.switchable = switchable == "true"


class Server:
    """Reads its settings while imports are recorded, and serves once they are hidden."""

    def __init__(self) -> None:
        if atexit._ncallbacks():
            raise RuntimeError("the image's own start-up code has registered an exit handler")
        self.control = _socket.socket(fileno=CONTROL)
        self.settings = Settings(self.control.recv(1 << 20))
        InitialEntry(b"PYTHONPATH").update()
        self.buffering = Buffering() if self.settings.switchable else None

    def serve(self, hidden: HiddenModules) -> None:
        """Returns only in a fork that is ready to run its job."""
        settings = self.settings
        hidden.effects["gc"] = [gc.unfreeze]  # so that a program which asks the collector is told of every object
        ending = Ending(hidden)
        ending.register()
        with Generators(random) as generators:
            names = preload(settings.preload) | hidden.names
        hidden.note_finders()
        refuse_shared_state(CONTROL)
        cell = Confinement(settings.ids, settings.dropped_capabilities, settings.seccomp_program)
        preparations = generators.seeders()
        sys.stdout.flush()
        sys.stderr.flush()
        if self.buffering:
            preparations.append(self.buffering.prepare_fork)
            for _ in range(2):  # if a module has made that impossible, the start fails
                self.buffering.switch()
        # What CPython would else work out in each fork.
        sys.path_importer_cache[os.path.abspath(sys.argv[0]) if sys.version_info >= (3, 9) else sys.argv[0]] = None
        exec(compile("def f(a: int = 1): return [f'{a}' for a in (1.5, 'é')]\nassert f()", "", "exec"), {})

        self.control.send(" ".join([str(int(depends_on_workdir())), *names]).encode())
        os.dup2(0, 1)
        os.dup2(0, 2)
        kept.extend((self, cell, generators, names, preparations))
        gc.collect()
        fill_heap_gaps()
        gc.freeze()  # else each fork's first collection would copy every object
        ending.note_start()
        fds = self.fork_for_each_job()
        self.control.close()
        cell.enter(fds, preparations)
        sys.settrace(ending.note_frame)

    def fork_for_each_job(self) -> list[int]:
        """Returns in each fork, with its descriptors. The parent only tells the guest how the fork ended."""
        room = _socket.CMSG_SPACE(4 * MAX_DESCRIPTORS)
        while True:
            request, attached, _, _ = self.control.recvmsg(16, room)
            if not request:
                os._exit(0)
            if self.buffering and self.buffering.unbuffered != (request == b"unbuffered"):
                self.buffering.switch()
            fds = memoryview(attached[0][2]).cast("i").tolist()
            check(libc.setns(fds[0], 0))
            try:
                job = os.fork()
            except OSError as error:  # as in a cell that has been killed already
                job = -1
                os.write(fds[4], repr(error).encode())
                self.control.send(b"0 0")
            if job == 0:
                return fds
            for fd in fds:
                os.close(fd)
            self.await_children(job)

    def await_children(self, job: int) -> None:
        """A job can give its parent more children, and can ask to be traced by it."""
        while True:
            pid = libc.wait4(-1, wait_status, WALL, wait_usage)  # os.wait4 would import resource, for all later forks to see
            status = wait_status[0]
            if pid < 0:
                if ctypes.get_errno() != EINTR:
                    return
            elif os.WIFSTOPPED(status):
                signal = os.WSTOPSIG(status)
                libc.ptrace(PTRACE_DETACH, pid, None, ctypes.c_long(0 if signal == SIGTRAP else signal))
            elif pid == job:
                self.control.send(b"%d %d" % (status, wait_usage[RUSAGE_MAXRSS]))


def fill_heap_gaps() -> None:
    """Uses up 1 MiB of scattered free blocks, so that a fork's new objects lie on fewer pages.

    That saves a HumanEval job about 40 of its 640 page faults.
    """
    allocate = ctypes.pythonapi["PyObject_Malloc"]
    for size in range(16, 513, 16):  # the sizes that CPython keeps pools for
        for _ in range((32 << 10) // size):
            allocate(ctypes.c_size_t(size))
