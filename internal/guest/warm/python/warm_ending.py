"""Ends a fork early, where that changes nothing."""

from __future__ import annotations

import atexit
import gc
import sys
from _operator import methodcaller
from _weakref import ref
from gc import unfreeze
from itertools import islice
from sys import getprofile, gettrace, settrace

from warm_libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from warm_hidden import HiddenModules

# A program that keeps more objects than this ends as usual, since listing them would take memory.
MAX_INSPECTED = 50_000

c_exit = libc.exit


class Sentinel:
    """The one object of ours that the collector sees, unless the program freezes objects too."""


class Ending:
    """Spares a fork the taking apart of every module, where nothing could tell.

    That would copy all of the interpreter's memory, and take longer than most programs.
    """

    def __init__(self, hidden: HiddenModules) -> None:
        self.hidden = hidden
        self.names = sys.modules["__main__"].__dict__
        self.return_opcode = compile("", "", "exec").co_code[-2]
        self.modules = self.blocks = 0
        # A stream is flushed when its last reference goes, so these are weak.
        self.streams = ref(sys.stdout), ref(sys.stderr)
        self.frame: FrameType | None = None
        self.sentinel: Sentinel | None = None

    def register(self) -> None:
        """Adds the exit handler that runs last.

        A trace or profile function would see a call of shortcut. So iterators, which run
        no Python code, look for one at exit, and call unfreeze instead if there is one.
        """
        traced = map(any, islice(zip(iter(gettrace, 0), iter(getprofile, 0)), 1))
        handler = map((self.shortcut, unfreeze).__getitem__, traced)
        atexit.register(list, map(methodcaller("__call__"), handler))

    def note_start(self) -> None:
        self.modules, self.blocks = len(sys.modules) - self.hidden.revealed, sys.getallocatedblocks()
        self.sentinel = Sentinel()

    def note_frame(self, frame: FrameType, _event: str, _argument: object) -> None:
        """Is the trace function until the program begins. Its frame will show how it ended."""
        if frame.f_globals is self.names:
            self.frame = frame
            settrace(None)

    def shortcut(self) -> None:
        """If it returns, CPython ends as usual."""
        thaw = True
        try:
            code = self.exit_code()
            self.frame, self.names = None, {}
            if sys.getallocatedblocks() < self.blocks + MAX_INSPECTED:
                objects = gc.get_objects()
                kinds = set(map(type, objects))
                thaw = Sentinel in kinds
                if thaw and code is not None and self.as_at_start() and not finalizes(objects, kinds):
                    sys.stdout.flush()
                    sys.stderr.flush()
                    c_exit(code)
        except BaseException:
            pass  # the program has changed something that this relies on
        finally:
            if thaw:
                unfreeze()  # else no cycle through an older object would be finalized
            self.hidden.discard()

    def as_at_start(self) -> bool:
        nothing_loaded = len(sys.modules) == self.modules + self.hidden.revealed
        return nothing_loaded and sys.stdout is self.streams[0]() and sys.stderr is self.streams[1]()

    def exit_code(self) -> int | None:
        """Returns None unless the program has surely run to its end, or to an uncaught exception."""
        frame, trace = self.frame, sys.__dict__.get("last_traceback")
        if frame is None or "__file__" in self.names:  # CPython removes that last, unless a SystemExit gets there first
            return None
        if frame.f_code.co_code[frame.f_lasti] == self.return_opcode:
            return 0
        uncaught = trace is not None and trace.tb_frame is frame and trace.tb_lasti == frame.f_lasti
        if not uncaught or sys.excepthook is not sys.__excepthook__:  # another hook may exit with a code of its own
            return None
        return 1 if isinstance(sys.__dict__.get("last_value"), Exception) else None


def finalizes(objects: list[object], kinds: set[type]) -> bool:
    """Says whether the end of any of these objects might run code."""
    if any("__del__" in base.__dict__ for kind in kinds for base in kind.__mro__):
        return True
    weak = {kind for kind in kinds if ref in kind.__mro__}
    callbacks = [ref.__callback__.__get__(o) for o in objects if type(o) in weak] if weak else []  # type: ignore[misc]
    return any(c is not None and getattr(c, "__name__", "") != "_destroy" for c in callbacks)  # that one is abc's
