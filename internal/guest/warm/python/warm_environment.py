"""Gives a fork the variables of its job, and the buffering of output that they ask for."""

from __future__ import annotations

import ctypes
import io
import os
import sys

from warm_libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNBUFFERED = b"PYTHONUNBUFFERED"
IONBF = 2
ENV_START_FIELD = 50  # of /proc/self/stat


class InitialEntry:
    """A variable among the bytes that /proc/self/environ shows, which setenv and unsetenv leave alone."""

    def __init__(self, name: bytes) -> None:
        with open("/proc/self/stat", "rb") as stat, open("/proc/self/environ", "rb") as environ:
            start = int(stat.read().rpartition(b")")[2].split()[ENV_START_FIELD - 3])
            entries = environ.read()
        offset = (b"\0" + entries).index(b"\0" + name + b"=")
        self.name, self.address, self.size = name, start + offset, entries.index(b"\0", offset) - offset

    def update(self) -> None:
        """Shows what os.environ has. The new value must not be longer than the original."""
        entry = self.name + b"=" + os.environb[self.name] if self.name in os.environb else b""
        ctypes.memmove(self.address, entry.ljust(self.size, b"\0"), self.size)


class Buffering:
    """Switches the interpreter between having PYTHONUNBUFFERED=1 and not having that variable.

    The interpreter was started with PYTHONUNBUFFERED=0, which has no effect but holds the variable's place.
    """

    def __init__(self) -> None:
        self.unbuffered = False
        self.entry = InitialEntry(UNBUFFERED)
        del os.environb[UNBUFFERED]
        self.entry.update()
        # The buffer, line_buffering and write_through that stdout and stderr get at the next switch.
        self.spare: list[tuple[object, bool, bool]] = [(raw_pipe(1, "<stdout>"), False, True), (raw_pipe(2, "<stderr>"), False, True)]
        self.setvbuf = libc.setvbuf
        self.c_streams = [ctypes.c_void_p.in_dll(libc, name) for name in ("stdin", "stdout")]

    def switch(self) -> None:
        """Changes the streams in place, since preloaded modules may refer to them."""
        self.unbuffered = not self.unbuffered
        if self.unbuffered:
            os.environb[UNBUFFERED] = b"1"
        else:
            del os.environb[UNBUFFERED]
        self.entry.update()
        streams: list[Any] = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
        for i, stream in enumerate(streams[1:]):
            buffer, line_buffering, write_through = self.spare[i]
            self.spare[i] = stream.buffer, stream.line_buffering, stream.write_through
            stream.__init__(buffer, stream.encoding, stream.errors, "\n", line_buffering, write_through)
        streams[0].reconfigure(write_through=streams[1].write_through)

    def prepare_fork(self) -> None:
        """Turns off the C library's buffers if need be. That cannot be undone, so only a fork does it."""
        if self.unbuffered:
            for stream in self.c_streams:
                self.setvbuf(stream, None, IONBF, None)


def raw_pipe(fd: int, name: str) -> io.FileIO:
    raw = io.FileIO(fd, "wb", closefd=False)
    raw.name = name
    raw.seekable()  # FileIO caches this, and the descriptor is a pipe now, as a job's will be
    return raw
