"""The C library, for the calls that Python has no function for."""

from __future__ import annotations

import ctypes
import os

libc = ctypes.PyDLL(None, use_errno=True)  # it keeps the GIL, so no thread runs during exit


def check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def longs(*values: int) -> tuple[ctypes.c_ulong, ...]:
    return tuple(map(ctypes.c_ulong, values))
